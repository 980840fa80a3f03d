"""CSV for a database's own loader, and for older receivers."""

import random
import re
from pathlib import Path

import pytest
from click.testing import CliRunner
from werkzeug.test import Client

from exportjobs import InvalidRequest, JobError, RowsDataset, SqlDataset, create_app, open_access, testing
from exportjobs.cli import main
from tests.support.databases import Database
from tests.support.mariadb import MYSQLD

DOCS = (Path(__file__).parents[3] / "docs/formats.md").read_text()
COPY, LOAD_DATA = (re.search(rf"(?ms)^{start}.*?;$", DOCS)[0] for start in (r"\\copy", "LOAD DATA"))

_dice = random.Random(1)
_PIECES = ["\\", '"', ",", "\n", "\r", "\t", "N", "NULL", ".", "=", " ", "é", "😀", "\x1a", "'", "0"]
TEXTS = ["", "NULL", r"\N", "\\.", "\\", "=1+1", " a ", "\ufeffa", "a\n\\.\nb"]
TEXTS += ["".join(_dice.choices(_PIECES, k=_dice.randint(1, 6))) for _ in range(150)]
BYTES = [b"", b"NULL", bytes(range(256)), b'\xe2"', b"\xf0\\", b"\xc3", *(_dice.randbytes(5) for _ in range(150))]

# Each type that the database's page lists, with values as the database reads them from text.
POSTGRES = {
    "smallint": ["-32768"],
    "integer": ["0"],
    "bigint": ["-9223372036854775808"],
    "oid": ["4294967295"],
    "numeric": ["1.500", "NaN", "-Infinity", "1e60", "1e-60"],
    "numeric(9,2)": ["-0.10"],
    "money": ["-1234.56"],
    "real": ["0.1", "3.4028235e38", "NaN"],
    "double precision": ["0.1", "-0", "5e-324", "-Infinity"],
    "boolean": ["t", "f"],
    "date": ["2026-01-31", "infinity", "0044-03-15 BC", "12345-01-01"],
    "time": ["01:02:03.000004", "24:00:00"],
    "timestamp": ["2026-03-29 02:30:00.5", "-infinity", "0044-03-15 12:00 BC"],
    "timestamptz": ["2026-10-25 00:30Z", "2026-10-25 01:30Z", "1800-01-01 00:00Z", "infinity"],
    "bytea": BYTES,
    "json": ['{ "a" :\n[1.50, "\\"\\n"] }', "null", '""'],
    "jsonb": ['{"a": 1e400}'],
    "integer[]": ["{}", "{{1,2},{3,NULL}}", "[0:1]={1,2}"],
    "text[]": ['{"NULL",NULL,"a,\\"b"}'],
    "jsonb[]": ['{"[1]","null",NULL}'],
    "bytea[]": ['{"\\\\x00ff"}'],
    "positive": ["1"],
    "mood": ["-sad"],
    "uuid": ["00000000-0000-0000-0000-000000000001"],
    "interval": ["-1 year 2 days -03:00:00.5"],
    "tstzrange": ["[2026-01-01,)", "empty"],
    "timetz": ["01:02:03+05:30"],
    "xml": ["<a>\n</a>"],
    "char(3)": ["a"],
    "text": TEXTS,
}
MYSQL = {
    "tinyint(1)": [0, 1, 3],
    "int(5) zerofill": [7],
    "bigint": [-(2**63)],
    "bigint unsigned": [2**64 - 1],
    "year": [0, 1901, 2155],
    "bit(1)": [0, 1],
    "bit(10)": [0, 34, 92, 1023],
    "bit(64)": [2**64 - 1],
    "decimal(65,30)": ["-" + "9" * 35 + "." + "0" * 29 + "1"],
    "float": [0.1, 16777217, 1e-38],
    "double": [0.1, 1.7976931348623157e308, 5e-324],
    "date": ["2026-01-31", "0000-00-00", "2026-00-00"],
    "datetime(6)": ["2026-03-29 02:30:00.000001", "0000-00-00 00:00:00"],
    "timestamp(3) null": ["2026-10-25 00:30:00.5", "2026-10-25 01:30:00"],
    "time(6)": ["01:02:03.5", "-838:59:59", "24:00:00"],
    "json": ['{"a": [1.5, "\\"\\n\\\\é"]}', "null"],
    "blob": BYTES,
    "binary(3)": [b"\xff"],
    "geometry": [bytes(4) + b"\x01\x01\x00\x00\x00" + b"\x9a\x99\x99\x99\x99\x99\xb9\x3f" * 2],
    "enum('NULL','2','1')": ["NULL", "1"],
    "set('a','b')": ["", "a,b"],
    "varchar(9) character set latin1": ["é€"],
    "text": [*TEXTS, "a\0b"],
} | ({} if MYSQLD else {"uuid": ["123e4567-e89b-12d3-a456-426655440000"], "inet6": ["::1"]})


def fill(db, types):
    """Make the table `t` with a column of each type, and an empty one like it."""
    columns = ", ".join(["id integer PRIMARY KEY", *(f"c{n} {type}" for n, type in enumerate(types))])
    height = max(map(len, types.values())) + 1
    db.create(
        "t", columns, [(n, *(cells[n] if n < len(cells) else None for cells in types.values())) for n in range(height)]
    )
    db.create("orders", columns)


def export(db, dialect, source_timezone, **options):
    dataset = SqlDataset("t", source=db.url, table="t", source_timezone=source_timezone)
    result = testing.run(dataset, {"options": {"dialect": dialect, **options}})
    assert [warning.code for warning in result.job.warnings] == ["bytes_in_hex"] * (dialect == "mysql")
    return result.content


VARIANTS = [(None, {}), ("Europe/Paris", {"timezone": "Asia/Tokyo", "delimiter": "-", "line_end": "crlf"})]


@pytest.mark.parametrize(("source_timezone", "options"), [*VARIANTS, ("UTC", {"timezone": "Asia/Tokyo"})])
def test_every_type_survives_copy(postgres, tmp_path, source_timezone, options):
    with Database("postgres", postgres, tmp_path) as db:
        db.execute("CREATE DOMAIN positive AS integer CHECK (VALUE > 0)", "CREATE TYPE mood AS ENUM ('-sad')")
        fill(db, POSTGRES)
        data = export(db, "postgres", source_timezone, **options)
        db.execute("SET TimeZone = 'America/Chicago'", "SET DateStyle = 'German'")

        statement = COPY.replace("\\copy", "COPY").replace("'orders.csv'", "STDIN")
        with db.connection.cursor().copy(
            statement.replace(")", f", DELIMITER '{options.get('delimiter', ',')}')")
        ) as copy:
            copy.write(data)

        loaded, stored = (db.execute(f"SELECT x::text FROM {table} x ORDER BY id") for table in ("orders", "t"))
        assert loaded == stored


@pytest.mark.parametrize(("source_timezone", "options"), VARIANTS)
def test_every_type_survives_load_data_in_mysql(mariadb, tmp_path, source_timezone, options):
    with Database("mariadb", mariadb, tmp_path) as db:
        db.execute("SET sql_mode = ''")
        fill(db, MYSQL)
        (path := tmp_path / "orders.csv").write_bytes(export(db, "mysql", source_timezone, **options))

        binary = [f"c{n}" for n, type in enumerate(MYSQL) if re.match("bit|blob|binary|geometry", type)]
        names = ", ".join("@" * (f"c{n}" in binary) + f"c{n}" for n in range(len(MYSQL)))
        ending = f" (id, {names}) SET {', '.join(f'{name} = UNHEX(@{name})' for name in binary)}"
        statement = LOAD_DATA.replace("orders.csv", str(path)).replace(";", ending)
        if options:
            statement = statement.replace("','", "'-'").replace("IGNORE", r"LINES TERMINATED BY '\r\n' IGNORE")
        db.execute("SET GLOBAL local_infile = 1")
        with mariadb.connect(db.admin_url, local_infile=True) as loader:
            loader.query("SET time_zone = '+00:00', sql_mode = ''")
            loader.query(statement)
            assert loader.show_warnings() == ()

        assert db.execute("SELECT * FROM orders ORDER BY id") == db.execute("SELECT * FROM t ORDER BY id")
        assert len({checksum for _, checksum in db.execute("CHECKSUM TABLE t, orders")}) == 1


def written(rows, **options):
    return testing.run(RowsDataset("rows", lambda ctx: rows), {"options": options})


def test_python_values_are_spelled_for_mysql_and_what_it_cannot_hold_is_counted():
    result = written([{"ok": True, "x": float("nan"), "note": None}], dialect=" MariaDB", header=False)

    assert (result.content, [warning.code for warning in result.job.warnings]) == (
        b"1,NaN,\\N\n",
        ["numbers_not_finite"],
    )


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ({"encoding": "Windows-1252", "line_end": "CRLF"}, b'caf\xe9\r\n"\x80\n"\r\n'),
        ({"encoding": "latin9", "header": False, "locale": "fr-FR"}, b'"\xa4\n"\n'),
        ({"encoding": "UTF-16"}, '\ufeffcafé\n"€\n"\n'.encode("utf-16-le")),
        ({"encoding": "utf-16be"}, 'café\n"€\n"\n'.encode("utf-16-be")),
        ({"encoding": "utf-8-sig"}, 'café\n"€\n"\n'.encode("utf-8-sig")),
    ],
)
def test_a_file_for_an_older_receiver(options, expected):
    assert written([{"café": "€\n"}], **options).content == expected


@pytest.mark.parametrize(
    ("encoding", "last", "message"),
    [
        ("latin1", {"a": "", "b": "é€"}, r"row 30,001, column 'b' has '€' \(U\+20AC\), which iso8859-1 lacks"),
        ("shift_jis", {"a": "¥", "b": ""}, "row 30,001, column 'a' has '¥'"),
        ("ascii", {"a": "x" * (5 << 20) + "é", "b": ""}, "row 30,001, column 'a' has 'é'"),
    ],
    ids=["lacking", "look-alike", "long"],
)
def test_a_character_that_the_encoding_lacks_fails_the_job_with_its_place(encoding, last, message):
    with pytest.raises(JobError, match=message):
        written([{"a": "x", "b": "y"}] * 30_000 + [last], encoding=encoding)
    with pytest.raises(JobError, match="the header, column 'ß¥€'"):
        written([{"ß¥€": 1}], encoding=encoding)


@pytest.mark.parametrize(
    "options",
    [
        {"dialect": "oracle"},
        {"line_end": "\r\n"},
        {"header": "no"},
        *({"encoding": name} for name in ("klingon", "rot13", "utf-7", "cp9999", "")),
        {"encoding": "latin1", "bom": True},
        {"dialect": "mysql", "locale": "de-DE"},
        {"dialect": "mysql", "encoding": "latin1"},
        {"dialect": "postgres", "bom": True},
        {"dialect": "postgres", "escape_formulas": True},
    ],
)
def test_a_bad_option_is_named(options):
    with pytest.raises(InvalidRequest) as raised:
        written([], **options)

    assert raised.value.field == f"options.{[*options][-1]}"


def test_the_command_takes_the_options_and_postgresqls_own_csv_does_not_bypass_them(postgres, tmp_path):
    words = ["export", "--source", postgres.url(), "--query", "select 1 a, 'é' b, '=c' c", "-o", f"{tmp_path}/out.csv"]
    for more, expected in [
        ("--encoding latin1", b"a,b,c\n1,\xe9,'=c\n"),
        ("--line-end crlf --no-header --no-escape-formulas", "1,é,=c\r\n".encode()),
        ("--dialect mysql --no-header", '1,"é","=c"\n'.encode()),
    ]:
        CliRunner().invoke(main, [*words, *more.split()], catch_exceptions=False)
        assert (tmp_path / "out.csv").read_bytes() == expected


def test_a_download_names_its_encoding(jobs):
    jobs.register(RowsDataset("rows", lambda ctx: [{"a": "é"}]))
    job = jobs.wait(jobs.submit("rows", {"options": {"encoding": "cp1252"}}).id)
    client = Client(create_app(jobs, auth=open_access))

    assert client.get(f"/v1/jobs/{job.id}/file").content_type == "text/csv; charset=windows-1252"
