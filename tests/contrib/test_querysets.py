"""`QuerySetDataset` beside the ORM, cell by cell, on each database."""

import itertools
import random
from contextlib import contextmanager, nullcontext
from datetime import timedelta
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

import pytest

from exportjobs import Canceled, testing
from exportjobs.results import open_results
from tests.contrib.shop.files import as_python_rows, can_copy, cells, copies, file_of, without_copy
from tests.contrib.shop.site import open_shop
from tests.support.attempts import Job
from tests.support.django import in_own_process
from tests.support.readers import read

# Python converts these columns, so a queryset takes the fast path only without them.
CONVERTED = ("secret", "span", "pg_", "data__", "since", "plain", "longest", "month", "date", "minute", "hour", "more")


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def url(request, tmp_path):
    return (
        "sqlite:///shop.db" if request.param == "sqlite" else request.getfixturevalue(request.param).create_database()
    )


def test_every_field_and_kind_of_queryset_equals_the_orm(url, tmp_path):
    in_own_process(compare, tmp_path, url)


def querysets(models, vendor):
    """Each queryset with its columns."""
    from django.db.models import (  # noqa: I001
        Avg, BooleanField, Case, CharField, Count, DateField, DecimalField, Exists, ExpressionWrapper, F, FloatField,
        IntegerField, Max, Min, OuterRef, Q, Subquery, Sum, Value, When, Window, functions,
    )  # fmt: skip

    from tests.contrib.shop.samples import AT, TEXTS

    things, customers = models.Thing.objects.order_by("id"), models.Customer.objects.order_by("id")
    every = [field.name for field in models.Thing._meta.concrete_fields]
    yield things, every
    yield things.none(), every
    yield things.filter(id__lt=0), every
    yield things.order_by("-at", "customer__name", "-id")[3:17], every[::-1]
    yield things, ["pk", "customer_id", "customer__name", "customer__tier", "data__a", "data__b", "at__year"]
    yield things.order_by("id", "tags__name"), ["id", "small"]
    yield things.filter(code__in=TEXTS[2:]).exclude(text__contains="%").filter(price__gt=Decimal("-0.15")), every
    yield things.filter(Q(at__gte=AT) | Q(span__lt=timedelta(0)) | Q(raw=b"\xff") | Q(code__regex="^0")), ["id"]
    computed = {
        "sum": F("price") * Decimal("1.1") + F("small"),
        "half": ExpressionWrapper(F("small") / 2.0, IntegerField()),
        "ratio": functions.Cast("integer", FloatField()),
        "rounded": functions.Cast("price", DecimalField(max_digits=12, decimal_places=1)),
        "later": F("at") + timedelta(hours=1),
        "since": F("at") - Value(AT),
        "month": functions.TruncMonth("day"),
        "date": functions.Trunc("at", "day", DateField()),
        "minute": functions.TruncMinute("at"),
        "label": functions.Concat("code", Value("%:x"), output_field=CharField()),
        "is_big": ExpressionWrapper(Q(small__gt=1), BooleanField()),
        "size": Case(When(small__gt=1, then=Value("big")), default=None, output_field=CharField()),
        "has_tags": Exists(models.Tag.objects.filter(thing=OuterRef("pk"))),
        "first_tag": Subquery(models.Tag.objects.filter(thing=OuterRef("pk")).order_by("id").values("name")[:1]),
        "place": Window(functions.RowNumber(), order_by="-id"),
        "plain": F("secret"),
        "zero": Value(Decimal("0.50")),
    }
    if vendor != "mysql":  # The test's server has no tables of time zones.
        computed["hour"] = functions.TruncHour("at", tzinfo=ZoneInfo("Asia/Kolkata"))
    yield things.annotate(**computed), ["place", "id", *computed.keys() - {"place"}]
    totals = {
        "count": Count("thing"),
        "total": Sum("thing__price"),
        "huge": Sum("thing__positive_big"),
        "mean": Avg("thing__small"),
        "mean_price": Avg("thing__price"),
        "latest": Max("thing__at"),
        "first_day": Min("thing__day"),
        "longest": Sum("thing__span"),
    }
    yield customers.annotate(**totals), [*totals, "name"]
    yield customers.values("name").annotate(**totals).filter(count__gt=1).order_by("name"), ["total", "count"]
    yield things.filter(tags__name__in="ab").distinct(), ["flag"]
    yield things.values("flag", "status").distinct().order_by("status", "flag"), ["flag"]
    yield things.values("flag").distinct().order_by("flag", "small"), ["flag"]
    few, others = (things.order_by().filter(id__range=ids) for ids in [(1, 6), (4, 9)])
    yield few.values("small", "id").union(others.values("small", "id")).order_by("-id"), ["id", "small"]
    yield things.extra(select={"more": "small + %s"}, select_params=[2]), ["id", "more"]
    if vendor == "postgresql":
        yield things.order_by("flag", "-id").distinct("flag"), ["id", "pg_numbers"]


def orm_rows(queryset, columns):
    """One row for each object or dict of the queryset itself."""
    query = queryset.query
    if not query.default_cols:
        return list(queryset)
    return (
        [{name: getattr(each, name) for name in columns} for each in queryset]
        if query.distinct
        else queryset.values(*columns)
    )


def compare(url):
    models = open_shop(url)
    from django.db import connection, transaction

    from exportjobs.contrib.django import QuerySetDataset

    connection.features.has_zoneinfo_database = True  # The test's MariaDB has none, and UTC needs none.
    for number, (queryset, all_columns) in enumerate(querysets(models, connection.vendor)):
        for columns in {tuple(all_columns), tuple(name for name in all_columns if not name.startswith(CONVERTED))}:
            dataset = QuerySetDataset("d", queryset, columns=columns)
            expected = as_python_rows(orm_rows(queryset, columns), columns)
            assert expected or number in (1, 2), number
            with copies() as copied:
                assert_same(cells(dataset), expected, number)
            if number == 0 and can_copy(connection.connection):
                assert bool(copied) == (list(columns) != all_columns)
            with transaction.atomic():
                assert_same(cells(dataset), expected, number)
                in_source = read("parquet", file_of(dataset, format="parquet"))
            with without_copy():
                in_orm = read("parquet", file_of(dataset, format="parquet"))
            kept = [at for at, name in enumerate(columns) if not name.startswith("data")]  # Its spaces differ.
            assert [[row[at] for at in kept] for row in in_source] == [[row[at] for at in kept] for row in in_orm], (
                number
            )
    compare_filters(models)


def assert_same(found, expected, number):
    assert len(found) == len(expected), (number, len(found), len(expected))
    for ours, theirs in zip(found, expected, strict=True):
        assert list(ours) == list(theirs), number
        for name, value in ours.items():
            value = float(value) if type(value) is int and type(theirs[name]) is float else value  # JSON's 3 is 3.0.
            assert (value, type(value)) == (theirs[name], type(theirs[name])), (number, name, value, theirs[name])


def compare_filters(models):
    from django.db.models import Count, functions

    from exportjobs.contrib.django import QuerySetDataset

    things = models.Thing.objects.annotate(count=Count("tags"), minute=functions.TruncMinute("at")).order_by("-id")
    names = ["small", "big", "flag", "weight", "price", "code", "day", "at", "clock", "span", "key", "secret"]
    names += ["customer__name", "count", "minute"]
    dataset = QuerySetDataset("d", things[:30], columns=["id", *names])
    rows, written, choose = list(things[:30].values("id", *names)), cells(dataset), random.Random(16).choice
    for name in names:
        at = choose([at for at, row in enumerate(rows) if row[name] is not None])
        value, operand = rows[at][name], written[at][name]
        tests = [({"eq": operand}, value.__eq__), ({"not_in": [operand]}, value.__ne__)]
        for where, passes in tests + [({"gt": operand}, value.__lt__)] * (name != "code"):  # Collations differ.
            expected = [{"id": row["id"]} for row in rows if row[name] is not None and passes(row[name])][:9]
            request = {"where": {name: where}, "columns": ["id"], "rows": 9}
            assert cells(dataset, **request) == expected, (name, where)
            with without_copy():
                assert cells(dataset, **request) == expected, (name, where)


def test_it_resumes_and_reads_changes_through_a_source_and_through_the_orm(url, tmp_path):
    in_own_process(resume_and_changes, tmp_path, url, True)


def test_it_resumes_and_reads_changes_with_no_time_zones(postgres, tmp_path):
    in_own_process(resume_and_changes, tmp_path, postgres.create_database(), False)


def resume_and_changes(url, use_tz):
    models = open_shop(url, rows=0, USE_TZ=use_tz, TIME_ZONE="America/New_York")
    from django.utils import timezone

    from exportjobs.contrib.django import QuerySetDataset

    class Stopping(QuerySetDataset):
        """Each attempt is stopped after a few rows."""

        @contextmanager
        def fetch(self, ctx, *arguments):
            def frames():
                for frame in rows.frames:
                    for start in range(frame.values.height):
                        if start == 12:
                            ctx.canceled.set()
                        yield frame.slice(start, 1)

            with super().fetch(ctx, *arguments) as rows:
                yield rows._replace(frames=frames())

    draw, things, old = random.Random(16), models.Thing.objects, timezone.now() - timedelta(2)
    things.bulk_create(
        models.Thing(
            key=UUID(int=draw.getrandbits(128), version=4),
            code=f"{draw.choice('aAéZ')}{n}",
            status="y",
            at=old - timedelta(n),
        )
        for n in range(20)
    )
    for number, (key, around) in enumerate(itertools.product(["id", "key", "code"], [nullcontext, without_copy])):
        dataset = Stopping("d", things.order_by("-at"), columns=["id", "status"], resume_by=key)
        job = Job(open_results(f"results{number}"))
        with around():
            with pytest.raises(Canceled):
                job.run(dataset.run, {})
            [file] = job.contents(job.run(dataset.run, {}))
        assert read("csv", file) == [["ID", "Status"], *([str(thing.id), "Yes"] for thing in things.order_by(key))]

    now, statuses = timezone.now, [["y", "n"], ["n", "y"]]
    deploys = [
        (lambda ctx: things.filter(id__gt=0), lambda ctx: things.filter(id__gt=3), False),
        (lambda ctx: things.filter(at__lt=now()), lambda ctx: things.filter(at__lt=now() - timedelta(5)), False),
        (*[lambda ctx: things.filter(at__lt=now())] * 2, False),
        (*[lambda ctx: things.filter(at__gt=old - timedelta(99), status__in=statuses.pop())] * 2, True),
    ]
    for number, (before, after, resumes) in enumerate(deploys):
        job = Job(open_results(f"deploy{number}"))
        with pytest.raises(Canceled):
            job.run(Stopping("d", before, columns=["id"], resume_by="id").run, {})
        ctx = job.run(QuerySetDataset("d", after, columns=["id"], resume_by="id").run, {})
        assert ("several_snapshots" in ctx.warnings, ctx.rows) == (resumes, 20 if resumes else after(ctx).count())

    dataset = QuerySetDataset("d", things.order_by("id"), columns=["id", "secret", "at"], changed_by="at")
    assert [row["at"] for row in cells(dataset)] == [
        row["at"] for row in as_python_rows(things.order_by("id").values("at"), ["at"])
    ]
    for changed, where in [(5, {}), (6, {"secret": {"null": True}})]:  # That filter is Python's.
        things.update(at=old - timedelta(9))
        things.filter(id=1).update(at=old)
        request = {"where": where, "columns": ["id"]}
        since = testing.run(dataset, request).job.next_since
        things.filter(id=changed).update(at=timezone.now())
        assert set(testing.run(dataset, request | {"since": since}).content.split()) - {b"1"} == {
            b"ID",
            b"%d" % changed,
        }
