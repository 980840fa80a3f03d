"""A PostgreSQL user who can SELECT something can export it."""

import pytest

from exportjobs import ConfigError, JobError, SqlDataset, testing
from exportjobs.exports import tables_of
from tests.support.databases import Database, exported, first_column


@pytest.fixture(scope="module")
def db(postgres):
    with Database("postgres", postgres, None) as db:
        yield db


def test_a_grant_on_some_columns_exports_those(db):
    db.execute("CREATE DOMAIN amount AS numeric(6, 2); CREATE DOMAIN fee AS amount")
    db.create("pay", "id integer, secret text, fee fee", [(1, "x", 2.5)])
    _, url = db.create_user("SELECT (id, fee) ON pay")
    [pay] = tables_of(url, allow=["ann"])
    assert [(column.name, column.type) for column in pay.describe().columns] == [("id", "integer"), ("fee", "decimal")]
    assert pay.check() == [c for c in SqlDataset("d", source=db.url, table="pay").check() if c.name != "secret"]
    assert exported(pay, "ann") == [["id", "fee"], ["1", "2.50"]]
    assert exported(pay, "ann", columns=["id"], where={"fee": {"gt": 2}}) == [["id"], ["1"]]
    with pytest.raises(JobError, match="lacks the permission"):
        testing.run(SqlDataset("d", source=db.create_user()[1], table="pay"))


def test_a_table_with_no_columns_says_so(db):
    db.execute("CREATE TABLE hollow (); INSERT INTO hollow DEFAULT VALUES")
    with pytest.raises(JobError, match="has no columns"):
        testing.run(SqlDataset("d", source=db.url, table="hollow"))


def test_check_fails_where_a_job_would(db):
    unsorted = SqlDataset("d", source=db.url, query="select '{}'::json as doc", order_by="doc")
    with pytest.raises(ConfigError, match="ordering operator"):
        unsorted.check()


@pytest.mark.parametrize(
    ("encoding", "stored", "text"),
    [("SQL_ASCII", "636166e9c3a9", r"caf\xe9é"), ("WIN1252", "636166e981", r"café\x81")],
)
def test_a_byte_that_the_server_cannot_convert_is_spelled_out(postgres, encoding, stored, text):
    with Database("postgres", postgres, None, f"ENCODING '{encoding}' TEMPLATE template0") as db:
        cell = f"convert_from(decode('{stored}', 'hex'), '{encoding}')"
        db.execute(f"CREATE TABLE t AS SELECT {cell} AS v, to_json({cell}) AS doc UNION ALL SELECT 'é', '1'")
        table = SqlDataset("d", source=db.url, table="t")
        assert exported(table, format="jsonl")[1:] == [[text, f'"{text}"'], ["é", 1]]
        assert exported(table)[1:] == [[text, f'"{text}"'], ["é", "1"]]
        assert [(warning.code, warning.count) for warning in testing.run(table).job.warnings] == [("invalid_utf8", 2)]
        assert first_column(table, where={"v": {"eq": "é"}}) == ["é"]


@pytest.mark.parametrize(
    ("encoding", "word", "unknown"),
    [
        ("EUC_JP", "日本①ｱ丂", "a9a18fa1a1"),
        ("EUC_JIS_2004", "日本か゚𠂉", "8fa2a1"),
        ("EUC_CN", "中文", "d7fa"),
        ("EUC_KR", "한국", "c9a1"),  # These two bytes are also a character of UTF-8.
        ("EUC_TW", "臺灣乂", "8ea2fefe"),
    ],
)
def test_a_character_of_an_euc_database_that_unicode_lacks_is_spelled_out(postgres, encoding, word, unknown):
    with Database("postgres", postgres, None, f"ENCODING '{encoding}' TEMPLATE template0") as db:
        cell = f"'+{word}' || convert_from(decode('{unknown}', 'hex'), '{encoding}') || '{word}-,a+'"
        db.execute(f"CREATE TABLE t AS SELECT {cell} AS v, to_json({cell}) AS doc, 1 AS n")
        db.execute(f"INSERT INTO t VALUES ('{word}', '2', 2)")
        spelled = bytes.fromhex(unknown).decode("ascii", "backslashreplace")
        text = f"+{word}{spelled}{word}-,a+"
        table, exact = SqlDataset("d", source=db.url, table="t"), {"escape_formulas": False}
        assert exported(table, format="jsonl")[1:] == [[text, f'"{text}"', 1], [word, 2, 2]]
        assert exported(table, options=exact)[1:] == [[text, f'"{text}"', "1"], [word, "2", "2"]]
        [warning] = testing.run(table, {"options": exact}).job.warnings
        assert (warning.code, warning.count) == ("invalid_utf8", 2 * len(bytes.fromhex(unknown)))
        assert exported(table, where={"v": {"eq": word}})[1:] == [[word, "2", "2"]]


@pytest.mark.parametrize("grants", [(), ("USAGE ON SCHEMA extras",)])
def test_a_type_off_the_search_path_or_under_a_domain_compares_as_its_own(db, grants):
    db.execute(
        "DROP SCHEMA IF EXISTS extras CASCADE; CREATE SCHEMA extras; CREATE EXTENSION citext SCHEMA extras",
        "CREATE DOMAIN extras.email AS extras.citext",
        "CREATE TYPE extras.size AS ENUM ('ann', 'small', 'bob'); CREATE DOMAIN extras.fit AS extras.size",
    )
    rows = [(1, "Ann", "Ann", "ann"), (2, "BOB", "BOB", "bob"), (3, None, None, None)]
    db.create("people", "id integer, name extras.citext, email extras.email, fit extras.fit", rows)
    people = SqlDataset("d", source=db.create_user("SELECT ON people", *grants)[1], table="people")
    cases = [({"eq": "ann", "in": ["ann"]}, [1]), ({"ne": "ann", "not_in": ["ann"]}, [2]), ({"gt": "ann"}, [2])]
    for column in ("name", "email", "fit"):
        for tests, ids in cases:
            assert first_column(people, where={column: tests}) == ids, (column, tests)


@pytest.mark.parametrize(
    "options",
    ["search_path=none,%22Sales%22", "schema=Sales&pgbouncer=true&connect_timeout=9", 'currentSchema="Sales"'],
)
def test_other_drivers_url_options_work(db, options):
    db.execute('CREATE SCHEMA IF NOT EXISTS "Sales"; CREATE TABLE IF NOT EXISTS "Sales".leads AS SELECT 1')
    assert first_column(SqlDataset("d", source=f"{db.url}?{options}", table="leads")) == [1]


def test_an_unknown_url_option_is_named_but_no_piece_of_a_password_is():
    with pytest.raises(ConfigError, match="no option 'ssl_mode'; did you mean 'sslmode'"):
        SqlDataset("d", source="postgresql://ann:pa?ss=1@127.0.0.1/shop?ssl_mode=require", table="t")
    with pytest.raises(ConfigError) as refusal:
        SqlDataset("d", source="postgresql://ann:p/a?secret=1@127.0.0.1/shop", table="t")
    assert "secret" not in str(refusal.value)
