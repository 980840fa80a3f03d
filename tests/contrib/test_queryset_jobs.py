"""What a `QuerySetDataset` has from its model, from its caller, and from the source that reads it."""

import io
import threading
import zipfile
from contextlib import contextmanager
from datetime import datetime

import pytest

from exportjobs import Bundle, Column, ConfigError, Context, JobError, Manager, testing
from exportjobs.errors import Outage
from tests.contrib.shop.site import open_shop
from tests.support.django import database, first_value, in_own_process
from tests.support.processes import eventually, free_port
from tests.support.readers import read

AUTH = ["django.contrib.contenttypes", "django.contrib.auth"]  # Its catalog translates "first name".


def file_of(jobs, *arguments, **options):
    job = jobs.wait(jobs.submit(*arguments, **options).id)
    assert job.status == "succeeded", (job.error, job.error_detail)
    with jobs.open(job.id) as file:
        return file.read()


def test_headings_choices_and_times_are_the_callers(tmp_path):
    in_own_process(labels, tmp_path)


def labels():
    models = open_shop("sqlite:///shop.db", rows=0, apps=AUTH, TIME_ZONE="Europe/Berlin")
    from django.db.models import F
    from django.utils import timezone, translation

    from exportjobs.contrib.django import QuerySetDataset
    from tests.contrib.shop.samples import AT

    for customer, status in [(1, "y"), (3, "n"), (None, "?")]:
        models.Thing.objects.create(customer_id=customer, status=status, at=AT)
    calls = []

    def things(ctx, *, least: int = 0):
        calls.append(least)
        return models.Thing.objects.filter(id__gte=least).annotate(same_status=F("status")).order_by("id")

    columns = [
        "customer__name",
        "customer__tier",
        Column("status", label="Is"),
        Column("same_status", type="text"),
        "at",
    ]
    jobs = Manager(workers=1)
    jobs.register(QuerySetDataset("things", things, columns=columns))
    with jobs:
        assert read("xlsx", file_of(jobs, "things", {"format": "xlsx"})) == [
            ["Customer first name", "Customer tier", "Is", "Same status", "At"],
            ["Ann", "January", "Yes", "y", datetime(2026, 7, 1, 0, 31)],
            ["Bob", "3", "No", "n", datetime(2026, 7, 1, 0, 31)],
            [None, None, "?", "?", datetime(2026, 7, 1, 0, 31)],
        ]
        with translation.override("fr"), timezone.override("Asia/Tokyo"):
            assert read("csv", file_of(jobs, "things", {"where": {"status": {"eq": "y"}}})) == [
                ["Customer prénom", "Customer tier", "Is", "Same status", "At"],
                ["Ann", "janvier", "Oui", "y", "2026-07-01T07:31:00+09:00"],
            ]
        for_programs = read("parquet", file_of(jobs, "things", {"format": "parquet", "columns": ["customer__tier"]}))
        assert for_programs == [["customer__tier"], [1], [3], [None]]
        assert file_of(jobs, "things", {"params": {"least": 9}, "columns": ["at"]}) == b"At\n"
    assert calls == [0, 0, 0, 9]

    with pytest.raises(ConfigError, match="list the columns"):
        QuerySetDataset("d", things)
    with pytest.raises(ConfigError, match="must be a function"):
        QuerySetDataset("d", models.Thing, columns=["id"])
    with pytest.raises(JobError, match="must return a queryset, not list"):
        testing.run(QuerySetDataset("d", lambda ctx: [], columns=["id"]))
    with pytest.raises(JobError, match="a column that its queryset or select lacks") as raised:
        testing.run(QuerySetDataset("d", things, columns=["totl"]))
    assert "totl" in str(raised.value.__cause__)


class ToReplica:
    is_on = False

    def db_for_read(self, model, **_):
        return "replica" if self.is_on else None


def test_routers_and_using_choose_the_database_and_any_back_end_works(tmp_path):
    in_own_process(routers, tmp_path)


def routers():
    others = {name: database(f"sqlite:///{name}.db") for name in ("replica", "other")}
    others["zoned"] = database("sqlite:///shop.db", TIME_ZONE="Asia/Tokyo")
    models = open_shop("sqlite:///shop.db", rows=0, databases=others, DATABASE_ROUTERS=[f"{__name__}.ToReplica"])
    from django.db import connections

    from exportjobs.contrib.django import QuerySetDataset
    from tests.contrib.shop.samples import AT

    def values(queryset, column="name"):
        return testing.run(QuerySetDataset("d", queryset, columns=[column])).content.decode().split()[1:]

    for alias in ("replica", "other"):
        with connections[alias].schema_editor() as editor:
            editor.create_model(models.Tag)
        models.Tag.objects.using(alias).create(name=alias)
    models.Thing.objects.using("zoned").create(at=AT)
    assert values(models.Thing.objects.using("zoned"), "at") == [AT.isoformat()]
    assert values(models.Tag.objects) == ["a", "b", "c"]
    ToReplica.is_on = True
    assert values(models.Tag.objects) == ["replica"]
    connections["other"].vendor = "unheard of"
    assert values(models.Tag.objects.using("other")) == ["other"]


def test_on_postgres_it_has_the_jobs_session_and_a_sources_snapshot_estimate_cancel_and_outages(postgres, tmp_path):
    in_own_process(session, tmp_path, postgres.create_database(), free_port())


def session(url, closed_port):
    models = open_shop(url, rows=5, databases={"away": database(url, PORT=closed_port)})
    from django.db import connection
    from django.db.models import F, Func, TextField
    from django.db.models.expressions import RawSQL

    from exportjobs.contrib.django import QuerySetDataset

    class LookedUp(TextField):
        def from_db_value(self, value, expression, connection):
            return f"{value}{models.Tag.objects.count()}"

    tags, jobs, after = models.Tag.objects.order_by("id"), Manager(workers=1), []
    setting = "current_setting('app.tenant')"
    for name, value in {
        "tenant": RawSQL(setting, [], TextField()),
        "slow": RawSQL("pg_sleep(60)::text", [], TextField()),
        "looked_up": Func(F("name"), function="upper", output_field=LookedUp()),
        "started": RawSQL("now()::text", [], TextField()),
        "also_started": RawSQL("now()::text", [], TextField()),
    }.items():
        jobs.register(QuerySetDataset(name, tags.annotate(value=value), columns=["value"]))
    jobs.register(QuerySetDataset("away", tags.using("away"), columns=["id"]))
    jobs.register(Bundle("both", datasets=["started", "also_started"]))

    @jobs.around
    @contextmanager
    def as_tenant(ctx):
        connection.cursor().execute("select set_config('app.tenant', %s, false)", [ctx.owner or ""])
        yield
        after.append(first_value(f"select {setting}"))

    def sleeping():
        query = "select count(*) from pg_stat_activity where wait_event = 'PgSleep' and datname = current_database()"
        return first_value(query)

    with jobs:
        assert file_of(jobs, "tenant", owner="acme").split() == [b"Value", b"acme", b"acme", b"acme"]
        assert after == ["acme"]
        assert file_of(jobs, "looked_up").split() == [b"Value", b"A3", b"B3", b"C3"]
        with zipfile.ZipFile(io.BytesIO(file_of(jobs, "both"))) as archive:  # One transaction has one `now()`.
            assert archive.read("started.csv") == archive.read("also_started.csv")
        job = jobs.submit("slow")
        eventually(sleeping)
        jobs.cancel(job.id)
        assert jobs.wait(job.id).status == "canceled"
        eventually(lambda: not sleeping())
    dataset, ctx = QuerySetDataset("d", tags, columns=["id"]), Context("job", None, {}, threading.Event())
    connection.cursor().execute("analyze")
    with dataset.read(ctx, dataset.plan(ctx, {}).request, None) as rows:
        assert rows.estimate == 3
    with pytest.raises(Outage):
        testing.run(jobs.tasks["away"])
