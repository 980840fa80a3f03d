"""How people export today. Each peer writes a query's rows to a path; none hashes, syncs or guards its file."""

import csv
import sqlite3
import subprocess
import warnings
from contextlib import closing, contextmanager
from functools import cache
from importlib.metadata import files
from itertools import chain
from urllib.parse import urlsplit

import orjson
import psycopg
import pymysql

from tests.support.postgres import BIN
from tests.support.processes import program


def connect(url):
    parts = urlsplit(url)
    if parts.scheme == "sqlite":
        return sqlite3.connect(parts.path[1:])
    if parts.scheme == "postgresql":
        return psycopg.connect(url)
    address = {"host": parts.hostname, "port": parts.port, "user": parts.username, "database": parts.path[1:]}
    return pymysql.connect(**address, cursorclass=pymysql.cursors.SSCursor, ssl_disabled=True)


@contextmanager
def streamed(url, query):
    """The names, and the rows from a cursor that does not hold them all."""
    with closing(connect(url)) as connection:
        cursor = connection.cursor("rows") if url.startswith("postgresql") else connection.cursor()
        with closing(cursor):
            cursor.execute(query)
            batches = iter(lambda: cursor.fetchmany(2000) or None, None)
            yield [column[0] for column in cursor.description], chain.from_iterable(batches)


def with_csv(url, query, path):
    with streamed(url, query) as (names, rows), open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(names)
        writer.writerows(rows)


def with_orjson(url, query, path):
    with streamed(url, query) as (names, rows), open(path, "wb") as file:
        for row in rows:
            file.write(orjson.dumps(dict(zip(names, row)), default=str, option=orjson.OPT_APPEND_NEWLINE))  # noqa: B905


def with_pandas(url, query, path):
    import pandas

    # It warns of a plain connection, which is faster than the SQLAlchemy engine that it asks for.
    with closing(connect(url)) as connection, warnings.catch_warnings(action="ignore"):
        pandas.read_sql_query(query, connection).to_parquet(path, index=False)


def with_rustpy(url, query, path):
    from rustpy_xlsxwriter import FastExcel

    with streamed(url, query) as (names, rows):
        FastExcel(path).sheet("Sheet1", (dict(zip(names, row)) for row in rows)).save()  # noqa: B905


BY_FORMAT = {
    "csv": ("cursor and csv", with_csv),
    "jsonl": ("cursor and orjson", with_orjson),
    "parquet": ("pandas", with_pandas),
    "xlsx": ("rustpy-xlsxwriter", with_rustpy),
}


def with_own_tool(url, query, path):
    """The database's own program. MariaDB's writes tabs, not commas."""
    parts = urlsplit(url)
    if parts.scheme == "sqlite":
        command = [program("sqlite3"), "-csv", "-header", parts.path[1:], query]
    elif parts.scheme == "postgresql":
        command = [program("psql", BIN), "-X", "-q", url, "-c", rf"\copy ({query}) to stdout csv header"]
    else:
        address = [f"--host={parts.hostname}", f"--port={parts.port}", f"--user={parts.username}", parts.path[1:]]
        command = [program("mariadb"), "--no-defaults", "--quick", "--batch", "--skip-ssl", *address, "-e", query]
    with open(path, "wb") as file:
        subprocess.run(command, stdout=file, check=True)


def with_duckdb(url, query, path):
    _duckdb(url).execute(f"COPY ({query}) TO '{path}'")


@cache
def _duckdb(url):
    """Its extensions come from packages, so that nothing is downloaded. It checks their signatures as it loads them."""
    import duckdb

    kind = urlsplit(url).scheme.replace("postgresql", "postgres")
    [extension] = (file for file in files(f"duckdb-extension-{kind}-scanner") if file.suffix == ".duckdb_extension")
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    connection.execute("SET enable_progress_bar = false")
    connection.execute(f"LOAD '{extension.locate()}'")
    return connection.execute(f"ATTACH '{url.removeprefix('sqlite:///')}' AS db (TYPE {kind}, READ_ONLY); USE db")
