"""PostgreSQL's fast ways to send timestamps give the files that its plain text gives."""

import random
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from exportjobs import SqlDataset, testing
from exportjobs.exports.datasets import planner
from exportjobs.exports.model.offsets import periods
from tests.support.databases import Database

# These have offsets with seconds, a summer time of half an hour, a skipped day, and a summer time that is behind.
ZONES = ["UTC", "Europe/Paris", "America/St_Johns", "Africa/Monrovia", "Australia/Lord_Howe", "Pacific/Apia", "Eire"]
EXTREMES = [
    *["infinity", "-infinity", "4714-11-24 00:00 BC", "0401-02-29 01:02:03.04 BC", "0001-12-31 23:59:59.999999 BC"],
    *["0001-01-01", "1899-12-31 23:59:59.999999", "1969-12-31 23:59:59.000001", "2100-01-01", "2400-07-01 12:00:10"],
    *["9999-12-31 23:59:59.999999", "10000-01-01", "294276-12-31 23:59:59.999999"],
]


@pytest.fixture(scope="module")
def db(postgres):
    with Database("postgres", postgres, None) as db:
        yield db


def usual_moments(zone):
    """Return both sides of each of the zone's changes, and some moments at random."""
    draw, starts = random.Random(zone), [period.start for period in periods(zone)]
    randoms = [starts[0] + timedelta(microseconds=draw.randrange(200 * 365 * 86400 * 10**6)) for _ in range(50)]
    return [*starts, *(start - timedelta(microseconds=1) for start in starts[1:]), *randoms]


def fill(db, moments, text="x"):
    rows = [(at, text, moment and f"{moment}", moment and f"{moment} UTC") for at, moment in enumerate(moments)]
    rows = [(*row[:3], row[2]) if "infinity" in str(row[2]) else row for row in rows]
    db.create("t", "id integer, note text, naive timestamp, zoned timestamptz", rows)


def assert_agrees(db, request, **options):
    def outcome():
        result = testing.run(SqlDataset("t", source=db.url, table="t", **options), request)
        return result.content, result.job.warnings

    fast = outcome()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(planner, "can_pass_through", lambda *_: False)
        patch.setattr(planner, "wants_native_times", lambda *_: False)
        assert fast == outcome()
    return fast[0]


@pytest.mark.parametrize("zone", ZONES)
def test_the_server_writes_a_zones_times_as_we_do(db, zone):
    moments, request = usual_moments(zone), {"options": {"timezone": zone}}
    fill(db, [*moments, None])
    assert_agrees(db, request)
    lines = assert_agrees(db, request, source_timezone="UTC").decode().splitlines()[1:]
    for moment, line in zip(moments, lines, strict=False):
        written = datetime.fromisoformat(line.split(",")[3])
        assert written == moment.replace(tzinfo=UTC)
        assert moment.year < 1972 or written.utcoffset() == written.astimezone(ZoneInfo(zone)).utcoffset()
    for extremes in (EXTREMES, ["infinity", "-infinity", "0044-03-15 12:00 BC", "10000-01-01"]):
        fill(db, [*(moment for moment in moments if moment.year > 1972), *extremes, None], text="=1")
        assert_agrees(db, request, source_timezone="UTC")


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize("source_timezone", [None, "America/New_York"])
def test_extreme_times_are_the_same_in_every_form(db, format, source_timezone):
    draw = random.Random(1)
    moments = [datetime.min + (datetime.max - datetime.min) * draw.random() for _ in range(100)]
    request = {"format": format, "options": {} if format == "parquet" else {"timezone": "Asia/Tokyo"}}
    for extremes in (EXTREMES, []):
        fill(db, [*moments, *extremes, None])
        assert_agrees(db, request, source_timezone=source_timezone)


def test_a_key_with_no_zone_is_read_as_it_is_stored(db):
    fill(db, usual_moments("Europe/Paris"))
    assert_agrees(db, {"options": {"timezone": "Europe/Paris"}}, source_timezone="UTC", resume_by="naive")
    assert_agrees(db, {"options": {"timezone": "Europe/Paris"}}, resume_by="zoned")
