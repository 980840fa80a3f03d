"""Which database, user, tables and views a MySQL or MariaDB connection reads for a statement."""

from collections.abc import Iterator

from exportjobs.errors import JobError
from exportjobs.exports.sources.source_state import Identity, Run, mentioned
from exportjobs.exports.sql.select import MYSQL


def find_identity(run: Run, sql: str) -> Identity:
    """`sql` is the statement, or the name of its table."""
    [(database, *user)] = run("SELECT DATABASE(), CURRENT_USER(), CURRENT_ROLE()")
    databases = [name for (name,) in run("SHOW DATABASES")]
    definitions: dict[str, object] = {}
    texts, hidden_view = [(database, sql)], None
    while texts:
        for schema, name, is_view in _tables_in(run, databases, *texts.pop()):
            if (table := MYSQL.quote(schema, name)) in definitions:
                continue
            try:
                if is_view:
                    definitions[table] = text = run(f"SHOW CREATE VIEW {table}")[0][1]
                    texts.append((schema, text))
                else:
                    definitions[table] = [column[:2] for column in run(f"SHOW COLUMNS FROM {table}")]
            except JobError:  # The user lacks SHOW VIEW, or has no right at all to a table that a view reads.
                definitions[table], hidden_view = None, name if is_view else hidden_view
    return Identity([database, user, sorted(definitions.items())], hidden_view=hidden_view)


def _tables_in(run: Run, databases: list[str], current: str | None, sql: str) -> Iterator[tuple[str, str, bool]]:
    """Yield the schema and name of each table that the SQL may read, and whether it is a view."""
    for schema in filter(None, {current, *mentioned(databases, sql)}):
        kinds = {row[0]: row[1] for row in run(f"SHOW FULL TABLES FROM {MYSQL.quote(schema)}")}
        for name in mentioned(kinds, sql):
            yield schema, name, kinds[name] == "VIEW"
