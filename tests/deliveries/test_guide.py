"""The guide to a nightly feed, run as it is written."""

import random
import subprocess
from contextlib import closing
from datetime import UTC, datetime, timedelta
from importlib.metadata import files

import duckdb
import pytest

from exportjobs.exports.read import changes
from exportjobs.exports.sources.postgres import horizon
from exportjobs.store import follow_ups
from tests.support import pages
from tests.support.clock import move_clock
from tests.support.databases import Database
from tests.support.postgres import BIN
from tests.support.processes import eventually, program
from tests.support.receivers import tried
from tests.support.schedules import DAY, Node

PAGE = "guides/nightly-feed.md"
NIGHTS, AWAY, NEW_COLUMN = 25, (8, 9), 15
BUCKETS = {"acme": "s3://acme-data/orders/", "globex": "s3://globex-data/from-shop/"}


def run(words, swaps=None):
    [block], names = pages.blocks(PAGE, words), {}
    text = block.text
    for theirs, ours in (swaps or {}).items():
        assert theirs in text
        text = text.replace(theirs, ours)
    assert "reporter@db" not in text
    exec(text, names)
    return names


class Shop:
    """The source's writers and the guide's service, which live by one clock."""

    def __init__(self, db, places, swaps=None):
        self.db, self.draw, self.count = db, random.Random(25), 0
        self.now = datetime.now(UTC) - timedelta(days=60)
        stamp = db.pick(postgres="timestamp", other="datetime")
        db.create("orders", f"id integer primary key, tenant varchar(9), note varchar(20), updated_at {stamp}")
        swaps = {"postgresql://reporter@db/shop": db.url, **(swaps or {})}
        self.jobs = run("jobs.schedule(", swaps | {BUCKETS[name]: place for name, place in places.items()})["jobs"]
        Node(self.jobs, cron=None).after(0)

    def write(self, connection):
        cursor, key, self.count = connection.cursor(), self.draw.randrange(60), self.count + 1
        cursor.execute(f"delete from orders where id = {key}")
        if self.draw.random() < 0.8:  # A row may also pass from one customer to the other.
            row = (key, self.draw.choice([*BUCKETS]), f'"{self.count}",\n', f"{self.now:%Y-%m-%d %H:%M:%S}")
            values = ", ".join(f"'{value}'" for value in row)
            cursor.execute(f"insert into orders (id, tenant, note, updated_at) values ({values})")

    def day(self):
        for _ in range(12):
            self.now += timedelta(hours=2)
            self.write(self.db.connection)

    def night(self):
        """Run the service until it has tried every delivery that is due. Return how tonight's stand."""
        jobs, before = self.jobs, {job.id for job in self.jobs.list()}
        self.now += timedelta(hours=1)
        move_clock(DAY, jobs)
        with jobs:
            eventually(lambda: len({job.id for job in jobs.list()} - before) == 2)
            tonight = [jobs.wait(job.id) for job in jobs.list(limit=2)]
            assert [job.status for job in tonight] == ["succeeded"] * 2, tonight
            statuses = {job.owner: tried(jobs, job).status for job in tonight}
            eventually(lambda: not follow_ups.due(jobs.store, list(jobs.registry.handlers)))
        return statuses

    def rows(self, owner, columns):
        return self.db.execute(f"select {columns} from orders where tenant = '{owner}' order by id")


@pytest.fixture
def shop(request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(horizon, "WAIT", 0)
    monkeypatch.setattr(follow_ups, "backoff", lambda *_: 3600)
    kind = request.param
    with Database(kind, None if kind == "sqlite" else request.getfixturevalue(kind), tmp_path) as db:
        made = []

        def make(places, swaps=None):
            made.append(shop := Shop(db, places, swaps))
            monkeypatch.setattr(changes, "now", lambda: shop.now)
            return shop

        yield make
        made[0].jobs.store.close()


@pytest.mark.parametrize("shop", ["sqlite", "postgres", "mariadb"], indirect=True)
def test_after_every_night_the_warehouse_equals_the_source(shop, tmp_path):
    shop, load = shop({name: f"file://{tmp_path}/{name}/" for name in BUCKETS}), run("def load(")["load"]
    warehouses, columns, late = {name: duckdb.connect() for name in BUCKETS}, "id, note", None
    for night in range(NIGHTS):
        if late:
            with closing(late):
                late.cursor().execute("commit")
        if night == NEW_COLUMN:
            shop.db.execute("alter table orders add currency varchar(3) default 'EUR'")
            columns += ", currency"
        shop.day()
        if late := night % 4 == 1 and shop.db.connect():  # It stays open across the export, for hours.
            late.cursor().execute("begin")
            shop.write(late)
            shop.now += timedelta(hours=3)
        if night == AWAY[0]:
            (tmp_path / "acme").rename(tmp_path / "unmounted")
            (tmp_path / "acme").touch()
        elif night == AWAY[-1] + 1:
            (tmp_path / "acme").unlink()
            (tmp_path / "unmounted").rename(tmp_path / "acme")
        assert shop.night() == {"acme": "pending" if night in AWAY else "delivered", "globex": "delivered"}
        for name in ["globex"] if night in AWAY else BUCKETS:
            load(warehouses[name], tmp_path / name)
            loaded = warehouses[name].sql(f"select {columns} from orders order by id").fetchall()
            assert loaded == shop.rows(name, columns), night
    manifests = [path.read_text() for path in (tmp_path / "acme").glob("*/*.manifest.json")]
    assert sum('"since"' not in text for text in manifests) == 2  # All the other nights were increments.
    assert len(manifests) > NIGHTS - len(AWAY)  # A missed night also came, late.


@pytest.mark.parametrize("shop", ["sqlite"], indirect=True)
def test_duckdb_loads_the_feed_from_a_bucket(shop, s3, bucket):
    shop = shop({name: f"s3://{bucket}/{name}/" for name in BUCKETS})
    (httpfs,) = (file.locate() for file in files("duckdb-extension-httpfs") if file.suffix == ".duckdb_extension")
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as warehouse:
        warehouse.load_extension(str(httpfs))
        server = f"endpoint '127.0.0.1:{s3.port}', use_ssl false, url_style path"
        warehouse.execute(f"create secret (type s3, key_id 'dummy', secret 'dummy-secret', {server})")
        for _ in range(2):
            shop.day()
            shop.night()
        run("def load(")["load"](warehouse, f"s3://{bucket}/acme")
        assert warehouse.sql("select id, note from orders order by id").fetchall() == shop.rows("acme", "id, note")


@pytest.mark.parametrize("shop", ["mariadb"], indirect=True)
def test_psql_loads_the_feed(shop, postgres, tmp_path):
    swaps = {'"format": "parquet"': '"options": {"dialect": "postgres"}'}
    shop, [script] = shop({name: f"file://{tmp_path}/{name}/" for name in BUCKETS}, swaps), pages.blocks(PAGE, "\\copy")
    with Database("postgres", postgres, tmp_path) as warehouse:
        warehouse.create("orders", "id integer primary key, tenant text, note text, updated_at timestamp")
        for _ in range(6):
            shop.day()
            shop.night()
            for path in (tmp_path / "acme").glob("*/*.csv"):
                path.rename("orders.keys.csv" if ".keys." in path.name else "orders.csv")
            command = [program("psql", BIN), "-qXv", "ON_ERROR_STOP=1", warehouse.admin_url]
            subprocess.run(command, input=script.text, text=True, check=True)
        assert warehouse.execute("select * from orders order by id") == shop.rows("acme", "*") != []
