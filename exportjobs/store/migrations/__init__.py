"""The numbered schema, and the runner that brings a store up to it. A released version never changes: add another."""

from collections.abc import Callable

from exportjobs.errors import ConfigError
from exportjobs.store.db.database import Connection, Database
from exportjobs.store.migrations import v1, v1_rows, v2, v3

# A step is a script, or a function of the database, a connection and the `retention` setting in microseconds.
Step = str | Callable[[Database, Connection, int], None]

VERSIONS: list[list[Step]] = [
    [v1.SCRIPT],
    [v1_rows.SET_ASIDE, v2.TABLES, v1_rows.copy, v1_rows.DROP, v2.INDEXES],
    [v3.COLUMNS, v3.TABLES, v3.copy_rights, v3.copy_hooks, v3.ROWS, v3.INDEXES],
]


def version(database: Database, connection: Connection) -> int:
    """The store's version, 0 if it has no tables yet. One newer than this code is refused."""
    if not connection.run(database.has_schema):
        return 0
    found: int = connection.run("SELECT max(version) FROM exportjobs_schema")[0][0]
    if found > len(VERSIONS):
        raise ConfigError(
            f"the store has schema version {found}, newer than the {len(VERSIONS)} that this exportjobs knows;"
            " upgrade exportjobs"
        )
    return found


def migrate(database: Database, connection: Connection, retention: int) -> None:
    """It is one transaction, so a process that is killed half way leaves the store as it was."""
    if database.path:
        connection.run("PRAGMA journal_mode = WAL")
    if version(database, connection) == len(VERSIONS):
        return
    database.begin_migration(connection)
    done = version(database, connection)  # Another process may have migrated while this one waited for the lock.
    if not done:
        connection.run("CREATE TABLE exportjobs_schema (version INTEGER PRIMARY KEY)")
    for number, steps in enumerate(VERSIONS[done:], done + 1):
        for step in steps:
            if isinstance(step, str):
                for statement in filter(str.strip, step.format(text=database.ordinal_text).split(";\n")):
                    connection.send(statement)
            else:
                step(database, connection, retention)
        connection.send("INSERT INTO exportjobs_schema VALUES (?)", [number])
    connection.run("COMMIT")
