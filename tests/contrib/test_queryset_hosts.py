"""A queryset gives the rows of `list(queryset)`, whatever the host has put between the ORM and the database."""

import threading
import tracemalloc
from contextlib import nullcontext
from datetime import UTC, datetime, timedelta
from types import SimpleNamespace
from unittest import mock

import django
import pytest

from exportjobs import Column, ConfigError, Context, JobError, Manager, RowsDataset, testing
from tests.contrib.shop.files import can_copy, copies, file_of, tuples, without_copy
from tests.contrib.shop.site import open_shop
from tests.support.django import database, in_own_process, set_up
from tests.support.processes import eventually


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb"])
def test_the_hosts_code_and_connection_decide_the_rows(kind, request, tmp_path):
    url = "sqlite:///shop.db" if kind == "sqlite" else request.getfixturevalue(kind).create_database()
    in_own_process(every_case, tmp_path, url)


def every_case(url):
    """They share one process, since starting Django takes longer than all of them."""
    models = open_shop(url, rows=0)
    from django.db import connection

    from exportjobs.contrib.django import QuerySetDataset

    old = datetime(2020, 1, 1, tzinfo=UTC)
    for customer, code, small, tags in [(1, "A", 10, [1, 2]), (1, "A", 20, [2]), (2, "A", 30, []), (None, "B", 5, [])]:
        models.Thing.objects.create(customer_id=customer, code=code, small=small, at=old).tags.set(tags)

    def dataset(queryset, *columns, **options):
        return QuerySetDataset("d", queryset, columns=columns, **options)

    shop = SimpleNamespace(
        models=models,
        things=models.Thing.objects.order_by("id"),
        dataset=dataset,
        vendor=connection.vendor,
        execute=lambda sql: connection.cursor().execute(sql),
    )
    cases = [wrappers, own_fetching, session_state, groups, many_values, batches, keys, open_writers, described]
    for case in [*cases, large, *{"postgresql": [transactions], "mysql": [cancel]}.get(shop.vendor, [])]:
        case(shop)


def wrappers(shop):
    from django.db import connection, transaction
    from django.db.models.expressions import RawSQL

    tenant = [0]
    if shop.vendor == "sqlite":
        connection.connection.create_function("tenant", 0, lambda: tenant[0])
    setting, reading = {
        "postgresql": ("SET app.tenant = {}", "current_setting('app.tenant')::int"),
        "mysql": ("SET @tenant = {}", "@tenant"),
        "sqlite": ("SELECT {}", "tenant()"),
    }[shop.vendor]

    def as_tenant(execute, sql, params, many, context):
        """It has no `finally`, and it resets the tenant as soon as the statement has returned."""
        if not sql.startswith("SELECT"):
            return execute(sql, params, many, context)
        tenant[0] = 1
        execute(setting.format(1), None, False, context)
        result = execute(f"/* traced */ {sql}", params, many, context)
        tenant[0] = 0
        connection.connection.cursor().execute(setting.format(0))
        return result

    own = shop.things.filter(customer_id=RawSQL(reading, []))
    with connection.execute_wrapper(as_tenant):
        for around in (nullcontext, transaction.atomic):
            with around(), copies() as copied:
                assert tuples(shop.dataset(own, "id", "customer__name")) == [(1, "Ann"), (2, "Ann")]
                assert tuples(shop.dataset(own, Column("n", value=lambda thing: thing.small))) == [(10,), (20,)]
            assert len(copied) == can_copy(connection.connection)
    assert not own.exists()


def own_fetching(shop):
    from django.db.models import QuerySet, signals

    class Visible(QuerySet):
        def _fetch_all(self):
            super()._fetch_all()
            self._result_cache = [thing for thing in self._result_cache if thing.small > 10]
            for rank, thing in enumerate(self._result_cache):
                thing.rank = rank

    visible = Visible(shop.models.Thing).order_by("-id")
    assert tuples(shop.dataset(visible, "id", "rank")) == [(3, 0), (2, 1)]
    assert tuples(shop.dataset(visible, "id", "rank", resume_by="id"), where={"id": {"lt": 3}}) == [(2, 1)]

    with pytest.raises(JobError, match="lacks: 'rnak'"):
        tuples(shop.dataset(visible, "rnak"))

    def mask(instance, **_):
        instance.name = "***"

    signals.post_init.connect(mask, shop.models.Customer)
    assert tuples(shop.dataset(shop.things[:1], "customer__name")) == [("***",)]
    signals.post_init.disconnect(mask, shop.models.Customer)


def session_state(shop):
    from django.db.models import TextField
    from django.db.models.expressions import RawSQL

    shop.execute("CREATE TEMPORARY TABLE chosen AS SELECT 3 AS id")
    assert tuples(shop.dataset(shop.things.filter(id__in=RawSQL("SELECT id FROM chosen", [])), "id")) == [(3,)]
    if shop.vendor == "mysql":
        shop.execute("SET sql_mode = 'ANSI'")  # The cases that follow run in this mode too.
    joined = shop.things.annotate(both=RawSQL("code || 'x'", [], TextField()))
    assert tuples(shop.dataset(joined[:1], "both")) == [("Ax",)]


def groups(shop):
    from django.db.models import Sum

    totals = shop.things.values("code").annotate(total=Sum("small")).order_by("code")
    assert tuples(shop.dataset(totals)) == tuples(shop.dataset(totals, resume_by="code")) == [("A", 60), ("B", 5)]
    for hidden in ({"resume_by": "id"}, {"changed_by": "at"}):
        with pytest.raises(JobError, match="a column that its queryset or select lacks"):
            tuples(shop.dataset(totals, "code", "total", **hidden))
    assert tuples(shop.dataset(shop.things.values("small"), "small", resume_by="id"), rows=2) == [(10,), (20,)]


def many_values(shop):
    from django.db.models import Count

    things, dataset = shop.things, shop.dataset
    assert tuples(dataset(things[:2], "id", "tags__name")) == [(1, "a"), (1, "b"), (2, "b")]
    assert tuples(dataset(things.filter(tags__name="a"), "id", "tags__name")) == [(1, "a"), (1, "b")]
    assert tuples(dataset(things.annotate(n=Count("tags"))[:1], "n", "tags__name")) == [(2, "a"), (2, "b")]
    assert tuples(dataset(things[:2], "id", "tags__name"), columns=["id"]) == [(1,), (2,)]
    either = things.order_by().filter(id=1).union(things.order_by().filter(id__in=[1, 2])).order_by("-id")
    assert tuples(dataset(either, "code", "tags__name")) == [("A", "b"), ("A", "a"), ("A", "b")]
    assert tuples(dataset(either, "small", "customer__name")) == [(20, "Ann"), (10, "Ann")]
    tagged = {"columns": ["id"], "where": {"tags__name": {"in": ["a", "b"]}}}
    assert tuples(dataset(things, "id", "tags__name"), **tagged) == [(1,), (2,)]
    joined = dataset(things[:3], "id", Column("tags__name", join="; "), Column("tags__loud", join=""))
    assert file_of(joined) == b"ID,Tags name,Tags loud\n1,a; b,AB\n2,b,B\n3,,\n"
    assert tuples(joined, where={"tags__name": {"contains": "a; "}}) == [(1, ["a", "b"], ["A", "B"])]
    assert tuples(joined, columns=["tags__name"], order_by="tags__name desc") == [(["b"],), (["a", "b"],), ([],)]
    with pytest.raises(JobError, match="has join, which needs a path through a many-valued relation"):
        tuples(dataset(things, Column("code", join=",")))
    with pytest.raises(JobError, match="lacks: 'delete'"):
        tuples(dataset(things, "delete"))
    with pytest.raises(ConfigError, match="only for a queryset or a select"):
        RowsDataset("d", lambda ctx: [], columns=[Column("a", value=str)])


def batches(shop):
    from django.db import connection
    from django.test.utils import CaptureQueriesContext

    from exportjobs.contrib.orm import RelatedColumn

    related = [RelatedColumn("customer", value=str), Column("tags__name", join=",")]
    for more, makes_things in ([], False), ([Column("n", value=lambda thing: thing.small)], True):
        made, thing = [], shop.models.Thing
        with CaptureQueriesContext(connection) as queries:
            original = thing._meta.get_field("secret").from_db_value
            spy = lambda *given: made.append(1) or original(*given)  # noqa: B023, E731
            with mock.patch.object(thing._meta.get_field("secret"), "from_db_value", spy):
                rows = tuples(shop.dataset(shop.things, *related, *more))
        assert [row[:2] for row in rows] == [
            ("Dear Ann", ["a", "b"]),
            ("Dear Ann", ["b"]),
            ("Dear Bob", []),
            (None, []),
        ]
        # Before Django 5, an ImageField always listens to `post_init`, so its model's objects are always made.
        assert (len(queries), bool(made)) == (3, makes_things or django.VERSION < (5,))


def increment(dataset, since, **request):
    found = testing.run(dataset, {"since": since, **request})
    return found, found.content.split()[1:], found.job.next_since


def keys(shop):
    """The keys are of the rows' snapshot, though a row is deleted between the two statements."""
    from django.db import connection

    def delete():
        shop.things.filter(id=extra.id).delete()
        connection.close()

    def deleting(thing):
        if shop.vendor != "sqlite":  # Its reader would keep the writer waiting.
            (thread := threading.Thread(target=delete)).start()
            thread.join()
        return thing.id

    extra = shop.things.create(at=datetime(2020, 1, 1, tzinfo=UTC))
    dataset = shop.dataset(shop.things, "id", Column("n", value=deleting), changed_by="at")
    with Manager(workers=1) as jobs:
        jobs.register(dataset)
        job = jobs.wait(jobs.submit("d", {"with_keys": True}).id)
        assert job.status == "succeeded", job.error_detail
        with jobs.open(job.id, job.keys.name) as file:
            assert sorted(file.read().split()) == [b"1", b"2", b"3", b"4", b"%d" % extra.id, b"ID"]
    shop.things.filter(id=extra.id).delete()


def open_writers(shop):
    """A transaction stamps a row, and stays open across an export for longer than the overlap."""
    from django.db import connection

    dataset = shop.dataset(shop.things, "id", changed_by="at", overlap=0)
    writer = connection.copy()
    writer.set_autocommit(False)
    with writer.cursor() as cursor:
        cursor.execute("UPDATE shop_thing SET small = 11 WHERE id = 1")
        stamp = writer.ops.adapt_datetimefield_value(
            datetime.now(UTC) - timedelta(seconds=5 * (shop.vendor != "postgresql"))
        )
        cursor.execute("UPDATE shop_thing SET at = %s, small = 10 WHERE id = 1", [stamp])
    threading.Event().wait(1.1 * (shop.vendor == "postgresql"))  # A cursor holds whole seconds.
    _, ids, since = increment(dataset, None)
    assert len(ids) == 4
    writer.commit()
    writer.close()
    found, ids, _ = increment(dataset, since)
    assert b"1" in ids and "cursor_reset" not in [warning.code for warning in found.job.warnings]
    assert shop.vendor == "sqlite" or ids == [b"1"]


def described(shop):
    def things(ctx, *, least: int = 0):
        return shop.things.filter(customer=int(ctx.owner), small__gte=least)

    dataset = shop.dataset(things, "at", "customer__name", Column("price", label="Cost"), Column("n", value=str))
    assert [(each.name, each.type, each.label) for each in dataset.describe({}, "1").columns] == [
        ("at", "timestamptz", "At"),
        ("customer__name", "text", "Customer first name"),
        ("price", "decimal", "Cost"),
        ("n", None, "N"),
    ]
    assert [each.type for each in dataset.describe({}, None).columns] == [None] * 4


def large(shop):
    """Sixty megabytes pass in half of that, and the connection is free for lookups in the meantime."""
    from django.db.models import Value, functions

    shop.models.Tag.objects.bulk_create(shop.models.Tag(name="x") for _ in range(1500))
    wide = shop.models.Tag.objects.annotate(wide=functions.Repeat("name", Value(40_000)))
    # Before Django 5, this lookup needs objects, and one batch of them would be all of these rows.
    dataset = shop.dataset(wide, "wide", *[Column("thing__id", join=",")] * (django.VERSION >= (5,)))
    for around in {nullcontext, without_copy} if shop.vendor == "postgresql" else [nullcontext]:
        ctx = Context("job", None, {}, threading.Event())
        request = dataset.plan(ctx, {}).request
        tracemalloc.start()
        with around(), dataset.read(ctx, request, None) as rows:
            assert sum(frame.height for frame in rows.frames) == 1503
        assert tracemalloc.get_traced_memory()[1] < 32 << 20, tracemalloc.get_traced_memory()
        tracemalloc.stop()


def transactions(shop):
    """The host's transaction goes on after an export, even one that stops early, with its rows and its settings."""
    from django.db import connection, transaction
    from django.db.models import TextField
    from django.db.models.expressions import RawSQL

    def setting():
        with connection.cursor() as cursor:
            cursor.execute("SHOW extra_float_digits")
            return cursor.fetchone()[0]

    endless = shop.things.annotate(n=RawSQL("generate_series(1, 1000000000)::text", [], TextField())).order_by()
    with transaction.atomic():
        shop.execute("SET LOCAL extra_float_digits = 2")
        shop.things.filter(id=1).update(code="new")
        assert tuples(shop.dataset(shop.things[:1], "code")) == [("new",)]
        if can_copy(connection.connection):
            dataset, ctx = shop.dataset(endless, "n"), Context("job", None, {}, threading.Event())
            with dataset.read(ctx, dataset.plan(ctx, {}).request, None) as rows:
                assert next(rows.frames).height
        assert (setting(), shop.things[0].code) == ("2", "new")
    assert shop.things[0].code == "new"


def cancel(shop):
    from django.db import connection
    from django.db.models import IntegerField
    from django.db.models.expressions import RawSQL

    def sleeping():
        with connection.cursor() as cursor:
            return cursor.execute(
                "SELECT 1 FROM information_schema.processlist WHERE state = 'User sleep' AND db = DATABASE()"
            )

    with Manager(workers=1) as jobs:
        jobs.register(shop.dataset(shop.things.annotate(slow=RawSQL("SLEEP(60)", [], IntegerField())), "slow"))
        job = jobs.submit("d")
        eventually(sleeping)
        jobs.cancel(job.id)
        assert jobs.wait(job.id).status == "canceled"
        eventually(lambda: not sleeping())


def test_translated_fields_and_lists_of_countries(tmp_path):
    pytest.importorskip("django_countries")
    in_own_process(other_packages, tmp_path)


def other_packages():
    set_up(
        DATABASES={"default": database("sqlite:///shop.db")},
        INSTALLED_APPS=["modeltranslation", "django_countries"],
        LANGUAGES=[("en", "English"), ("de", "German")],
        LANGUAGE_CODE="en",
    )
    from django.db import connection, models
    from django.utils import translation
    from django_countries.fields import CountryField
    from modeltranslation.translator import TranslationOptions, translator

    from exportjobs.contrib.django import QuerySetDataset

    class Book(models.Model):
        title = models.CharField(max_length=20)
        sold_in = CountryField(multiple=True, blank=True)
        made_in = CountryField()

        class Meta:
            app_label = "django_countries"

    class Review(models.Model):
        book = models.ForeignKey(Book, models.CASCADE)

        class Meta:
            app_label = "django_countries"

    translator.register(Book, type("Options", (TranslationOptions,), {"fields": ["title"]}))
    with connection.schema_editor() as editor:
        editor.create_model(Book)
        editor.create_model(Review)
    Review.objects.create(book=Book.objects.create(title_en="Sea", title_de="Meer", sold_in=["AT", "FR"], made_in="AT"))
    Book.objects.create(title_en="Land", made_in="FR")
    books = QuerySetDataset("d", Book.objects.order_by("id"), columns=["title", "sold_in", "made_in"])
    with translation.override("de"):
        lines = file_of(books).decode().splitlines()[1:]
        assert lines == ['Meer,"Österreich, Frankreich",Österreich', "Land,,Frankreich"]
        assert tuples(books) == [("Meer", ["AT", "FR"], "AT"), ("Land", [], "FR")]
        assert tuples(QuerySetDataset("d", Review.objects, columns=["book__title"])) == [("Meer",)]
        assert tuples(QuerySetDataset("d", Book.objects.values("title"), columns=["title"])) == [("Meer",), ("Land",)]
