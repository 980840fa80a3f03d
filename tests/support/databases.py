"""One way to fill and watch a source database of any kind, and to export from it."""

import itertools
import re
import sqlite3
import threading

import psycopg

from exportjobs import testing
from tests.support.mariadb import MYSQLD
from tests.support.readers import read

_user_numbers = itertools.count(1)


class Database:
    """An empty database. `server` is None for SQLite.

    `url` is for exports: its user has only SELECT, on every table that the database has or will have. `admin_url` and
    `connection`, which is in autocommit, are the superuser's.
    """

    def __init__(self, kind, server, folder, options=""):
        self.kind, self.server = kind, server
        self.url = self.admin_url = server.create_database(options) if server else f"sqlite:///{folder}/source.db"
        self.connection = self.connect()
        if kind == "sqlite":
            self.execute("PRAGMA journal_mode = WAL")
        if server:
            self.name = self.admin_url.rpartition("/")[2]
            self.reader, self.url = self.create_user()
            self.execute(
                self.pick(
                    postgres=f"ALTER DEFAULT PRIVILEGES GRANT SELECT ON TABLES TO {self.reader};"
                    f" ALTER DEFAULT PRIVILEGES GRANT USAGE ON SCHEMAS TO {self.reader}",
                    mariadb=f"GRANT SELECT ON {self.name}.* TO {self.reader}",
                )
            )

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.connection.close()

    def connect(self, url=None):
        """Open one more of the superuser's connections, in autocommit."""
        url = url or self.admin_url
        if self.kind == "sqlite":
            return sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)
        if self.kind == "postgres":
            return psycopg.connect(url, autocommit=True, client_encoding="UTF8")
        return self.server.connect(url)

    def has_syntax_for(self, sql):
        """SQLite before 3.39 has no list of rows after IN, and no `->>`."""
        return self.kind != "sqlite" or sqlite3.sqlite_version_info >= (3, 39) or not re.search(r"in \(\(|->>", sql)

    def pick(self, **by_kind):
        return by_kind[self.kind if self.kind in by_kind else "other"]

    def execute(self, *statements):
        """Return the last statement's rows."""
        cursor = self.connection.cursor()
        for statement in statements:
            cursor.execute(statement)
        return [tuple(row) for row in cursor.fetchall()] if cursor.description else []

    def create_user(self, *grants):
        """Make a user with only these grants, such as `SELECT (id) ON t`. Return its name and its URL."""
        name = f"reader{next(_user_numbers)}"
        self.execute(f"CREATE USER {name}", *(f"GRANT {grant} TO {name}" for grant in grants))
        return name, re.sub(r"//\w+@", f"//{name}@", self.admin_url)

    def quote(self, name):
        mark = self.pick(mariadb="`", other='"')
        return mark + name.replace(mark, mark * 2) + mark

    def create(self, table, columns, rows=()):
        self.execute(f"DROP TABLE IF EXISTS {table}", f"CREATE TABLE {table} ({columns})")
        if rows := list(rows):
            marks = ", ".join([self.pick(sqlite="?", other="%s")] * len(rows[0]))
            target = table if self.kind == "sqlite" else table.replace("%", "%%")
            self.connection.cursor().executemany(f"INSERT INTO {target} VALUES ({marks})", rows)

    def numbers(self, count):
        """A query for the numbers `n` from 1 to `count`."""
        if self.kind == "mariadb" and MYSQLD:
            sizes = [min(100, -(-count // 100**place)) for place in range((len(str(count - 1)) + 1) // 2)]
            digits = [
                f"JSON_TABLE('{[0] * size}', '$[*]' COLUMNS (i FOR ORDINALITY)) AS p{n}" for n, size in enumerate(sizes)
            ]
            value = " + ".join(f"(p{place}.i - 1) * {100**place}" for place in range(len(sizes)))
            tables = " STRAIGHT_JOIN ".join(reversed(digits))
            return f"SELECT CAST({value} + 1 AS SIGNED) AS n FROM {tables} WHERE {value} < {count}"
        return self.pick(
            sqlite=f"WITH RECURSIVE s(n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s LIMIT {count}) SELECT n FROM s",
            postgres=f"SELECT generate_series(1, {count}) AS n",
            mariadb=f"SELECT seq AS n FROM seq_1_to_{count}",
        )

    def other_sessions(self):
        """The id and running statement of each other connection to this database."""
        if self.kind == "sqlite":
            return []
        return self.execute(
            self.pick(
                postgres="SELECT pid, query FROM pg_stat_activity WHERE datname = current_database()"
                " AND pid <> pg_backend_pid() AND backend_type = 'client backend'",
                mariadb="SELECT id, coalesce(info, '') FROM information_schema.processlist"
                " WHERE db = database() AND id <> connection_id()",
            )
        )


def exported(dataset, owner=None, **request):
    """Run an export and read its file back: the names, then the rows."""
    result = testing.run(dataset, request, owner=owner)
    table = read(request.get("format", "csv"), result.content, request.get("compression"))
    assert result.job.file.rows == result.job.rows_done == len(table[1:])
    return table


def first_column(dataset, owner=None, **request):
    return [row[0] for row in exported(dataset, owner, format="jsonl", **request)[1:]]


def export_threads():
    return [each for each in threading.enumerate() if each.name in ("exportjobs-fetch", "exportjobs-interrupt")]
