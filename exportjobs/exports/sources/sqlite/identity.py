"""Which files, tables and views a SQLite connection reads for a statement."""

import os

from exportjobs.exports.sources.source_state import Identity, Run, mentioned
from exportjobs.exports.sql.select import SQLITE


def find_identity(run: Run, sql: str, copy_of: str | None = None) -> Identity:
    """`sql` is the statement, or the name of its table. `copy_of` is the file for which the main database stands."""
    files = {os.fsdecode(name): os.fsdecode(path) for _, name, path in run("PRAGMA database_list")}
    files["main"] = copy_of or files["main"]
    listed = "SELECT name, type = 'view', sql FROM {}.sqlite_master WHERE type IN ('table', 'view')"
    defined = [
        (database, os.fsdecode(name), is_view, os.fsdecode(definition))
        for database in files
        for name, is_view, definition in run(listed.format(SQLITE.quote(database)))
    ]
    used: set[str] = set()
    while names := set(mentioned({name for _, name, _, _ in defined} - used, sql)):
        used |= names
        sql = " ".join(definition for _, name, is_view, definition in defined if is_view and name in names)
    read = sorted((files[database], definition) for database, name, _, definition in defined if name in used)
    # Each file has a writer of its own, so the newest row in one says nothing about the other's.
    return Identity(read, has_remote_tables=len({path for path, _ in read if path}) > 1)
