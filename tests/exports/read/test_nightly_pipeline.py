"""Whatever the writers do, a pipeline that upserts each increment ends equal to the source, less deletions."""

import random
from contextlib import ExitStack, closing

import pytest

from exportjobs import SqlDataset, testing
from tests.support.increments import OVERLAP
from tests.support.readers import read

NIGHTS, KEYS = 14, 60


class Writers:
    """Transactions that each write one row, and then stay open for up to several nights."""

    def __init__(self, db, clock, draw, zones):
        self.db, self.clock, self.draw, self.zones = db, clock, draw, zones
        self.open, self.count, self.longest = {}, 0, 0

    def step(self):
        for id in list(self.open):
            if self.draw.random() < 0.15:
                self.end(id, self.draw.choice(["commit", "commit", "commit", "rollback"]))
        if len(self.open) < self.db.pick(sqlite=1, other=3):
            self.write(id := self.draw.choice([id for id in range(KEYS + 10) if id not in self.open]))
            if self.draw.random() < 0.8:
                self.end(id, "commit")

    def write(self, id):
        db, self.count = self.db, self.count + 1
        self.open[id] = (connection := db.connect(), self.clock.now)
        cursor = connection.cursor()
        if db.kind == "mariadb":
            cursor.execute("set sql_mode = ''")
            cursor.execute("set transaction isolation level read committed")  # It locks no gaps.
        cursor.execute("begin")
        odd = db.pick(sqlite=["''", "'never'"], mariadb=["'0000-00-00'", "'2024-00-00'"], postgres=["'-infinity'"])
        stamp = f"'{self.clock.stamp(self.draw.choice(self.zones))}'"
        stamp = self.draw.choice(["null", *odd]) if self.draw.random() < 0.1 else stamp
        clash = db.pick(mariadb="duplicate key update", other="conflict (id) do update set")
        upsert = (
            f"insert into t (id, v, at) values ({id}, {self.count}, {stamp}) on {clash} v = {self.count}, at = {stamp}"
        )
        cursor.execute(f"delete from t where id = {id}" if self.draw.random() < 0.1 else upsert)

    def end(self, id, verb):
        connection, began = self.open.pop(id)
        with closing(connection):
            connection.cursor().execute(verb)
        if verb == "commit":
            self.longest = max(self.longest, (self.clock.now - began).total_seconds())

    def end_all(self, verb):
        for id in list(self.open):
            self.end(id, verb)


@pytest.mark.parametrize(("seed", "zone"), [(1, "UTC"), (2, "Europe/Paris"), (3, None)])
@pytest.mark.parametrize(
    ("db", "from_standby"),
    [("sqlite", False), ("mariadb", False), ("postgres", False), ("postgres", True)],
    indirect=["db"],
)
def test_the_upserts_equal_the_source_every_night(db, clock, seed, zone, from_standby):
    draw = random.Random(seed)
    rows = [(n, 0, f"{1960 + n}-01-01") for n in range(KEYS)]
    db.create("t", f"id integer primary key, v integer, at {db.naive}", rows[12:])
    url, options = (db.server.standby.url_for(db.url), {"overlap": OVERLAP}) if from_standby else (db.url, {})
    dataset = SqlDataset("t", source=url, table="t", changed_by="at", source_timezone=zone, **options)
    writers = Writers(db, clock, draw, [zone] if zone else ["UTC", "America/Los_Angeles", "Asia/Tokyo"])
    if db.kind == "mariadb":
        db.execute("set sql_mode = ''")  # By default, MySQL does not alter a table that holds a zero date.
    migrations = {
        5: "alter table t add currency varchar(3) default 'EUR'",
        10: db.pick(
            postgres="alter table t alter v type bigint using v * 100",
            mariadb="alter table t modify v decimal(9, 2)",
            sqlite="alter table t rename v to w",
        ),
    }
    warehouse, since, sent = {}, None, 0
    with ExitStack() as stack:
        stack.callback(writers.end_all, "rollback")
        for night in range(NIGHTS):
            if night in migrations:
                writers.end_all("commit")
                db.execute(migrations[night])
                if night == 10 and db.kind == "sqlite":
                    db.execute("alter table t add v integer default 7")
            for _ in range(5):
                writers.step()
                clock.advance(hours=draw.uniform(0, 9))
            if from_standby:
                db.server.standby.catch_up()
            result = testing.run(dataset, {"since": since})
            names, *rows = read("csv", result.content)
            shown = [name for name in names if name != "at"]
            warehouse |= {row[0]: [str(row[names.index(name)]) for name in shown] for row in rows}
            since, sent = result.job.next_since, sent + len(rows)
            live = {str(row[0]): list(map(str, row)) for row in db.execute(f"select {', '.join(shown)} from t")}
            assert {id: warehouse.get(id) for id in live} == live, night
    assert sent < 0.7 * NIGHTS * len(live)  # They were increments, and not whole copies.
    assert writers.longest > 24 * 3600
