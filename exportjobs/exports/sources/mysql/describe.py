"""Finding a relation's columns, including what the protocol's description of them leaves out."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress

from pymysql.constants import FIELD_TYPE

from exportjobs.errors import JobError
from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.sources.base import FlagColumn, UuidColumn
from exportjobs.exports.sources.mysql.connection import Connection
from exportjobs.exports.sources.mysql.errors import DENIED, code_of
from exportjobs.exports.sources.mysql.types import column_of
from exportjobs.exports.sources.mysql.wire import Field
from exportjobs.exports.sql.select import MYSQL

JSON_CHECK = r'CHECK \(json_valid\([`"](.+?)[`"]\)\)'
SAMPLE_ROWS = 10_000

Origin = tuple[str, str, str]


def table_fields(connection: Connection, table: tuple[str, ...]) -> list[Field]:
    """Return the columns that the user may read. `SELECT *` leaves out invisible ones, and needs the right to all."""

    def describe(columns: Sequence[dict[str, str]]) -> list[Field]:
        names = ", ".join(MYSQL.quote(column["Field"]) for column in columns)
        return connection.describe(f"SELECT {names or '*'} FROM {MYSQL.quote(*table)}")

    columns = connection.run(f"SHOW FULL COLUMNS FROM {MYSQL.quote(*table)}")
    try:
        return describe(columns)
    except JobError as error:
        if code_of(error.__cause__) not in DENIED:
            raise
    return describe([column for column in columns if "select" in column["Privileges"]])


def columns_of(connection: Connection, fields: Sequence[Field]) -> list[SourceColumn]:
    def json_columns(table: str, _: Sequence[str]) -> list[str]:
        """In MariaDB, JSON is long text with a check."""
        return re.findall(JSON_CHECK, connection.run(f"SHOW CREATE TABLE {table}")[0].get("Create Table", ""))

    def uuid_columns(table: str, _: Sequence[str]) -> list[str]:
        return [column["Field"] for column in connection.run(f"SHOW COLUMNS FROM {table} WHERE Type = 'uuid'")]

    def number_columns(table: str, names: Sequence[str]) -> list[str]:
        """Look at the start of the table, so that a filter seldom changes a column's type. A view may be slow."""
        sample = f"(SELECT {', '.join(map(MYSQL.quote, names))} FROM {table} LIMIT {SAMPLE_ROWS}) AS sample"
        return beyond_boolean(connection, names, sample, timed=True)

    if_mariadb = fields if connection.is_mariadb else []
    json = _found(json_columns, (f for f in if_mariadb if f.type_code == FIELD_TYPE.BLOB))
    # MariaDB describes its UUID as fixed text of 36 characters, of four bytes each.
    uuids = _found(uuid_columns, (f for f in if_mariadb if (f.type_code, f.length) == (FIELD_TYPE.STRING, 144)))
    columns = [UuidColumn(f.name, Kind.TEXT) if f.origin in uuids else column_of(f, f.origin in json) for f in fields]
    numbers = _found(number_columns, (f for f, c in zip(fields, columns, strict=True) if isinstance(c, FlagColumn)))
    return [
        FlagColumn(f.name, Kind.INTEGER) if f.origin in numbers else c for f, c in zip(fields, columns, strict=True)
    ]


def beyond_boolean(connection: Connection, names: Sequence[str], rows: str, timed: bool = False) -> list[str]:
    """Return those of the named columns that hold any number but 0 and 1. `rows` is what follows FROM."""
    tests = [f"{MYSQL.quote(name)} NOT IN (0, 1)" for name in names]
    listed = ", ".join(f"MAX({test}) AS c{index}" for index, test in enumerate(tests))
    start = (
        "SET STATEMENT max_statement_time = 1 FOR SELECT"
        if connection.is_mariadb
        else "SELECT /*+ MAX_EXECUTION_TIME(1000) */"
    )
    [found] = connection.run(f"{start if timed else 'SELECT'} {listed} FROM {rows} WHERE {' OR '.join(tests)}")
    return [name for name, answer in zip(names, found.values(), strict=True) if answer == "1"]


def _found(look_up: Callable[[str, Sequence[str]], list[str]], fields: Iterable[Field]) -> set[Origin]:
    """Call `look_up` for each table that these fields come from, with its quoted name and their names in it."""
    tables: dict[tuple[str, str], dict[str, None]] = defaultdict(dict)
    for schema, table, column in (field.origin for field in fields if all(field.origin)):
        tables[schema, table][column] = None
    found = set()
    for table_name, names in tables.items():
        with suppress(JobError):  # It is a subquery, or the user may not see its definition.
            found |= {(*table_name, name) for name in look_up(MYSQL.quote(*table_name), list(names))}
    return found
