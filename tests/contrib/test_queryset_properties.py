"""For generated querysets, columns and requests, the file equals what the objects of `list(queryset)` hold."""

import random
from contextlib import nullcontext
from itertools import product

import pytest

from exportjobs import Column
from tests.contrib.shop.files import as_python_rows, can_copy, cells, copies
from tests.contrib.shop.site import open_shop
from tests.support.django import in_own_process


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb"])
def test_the_file_equals_what_the_objects_hold(kind, request, tmp_path):
    url = "sqlite:///shop.db" if kind == "sqlite" else request.getfixturevalue(kind).create_database()
    in_own_process(compare, tmp_path, url, 22, 40)


def steps(models):
    """Each changes a queryset of things. They apply in this order."""
    from django.db.models import Count, F, Prefetch, Q, Window, functions

    return [
        lambda qs: qs.filter(small__gte=0),
        lambda qs: qs.filter(tags__name__in=["b", "c"]),
        lambda qs: qs.filter(Q(customer__name="Bob") | Q(flag=True)),
        lambda qs: qs.exclude(tags__name="c"),
        lambda qs: qs.annotate(extra=Count("tags")),
        lambda qs: qs if qs.query.annotations else qs.annotate(extra=F("small") + 1),
        lambda qs: qs if qs.query.annotations else qs.annotate(extra=Window(functions.DenseRank(), order_by="-id")),
        lambda qs: qs.select_related("customer"),
        lambda qs: qs.prefetch_related(Prefetch("tags", models.Tag.objects.exclude(name="a").order_by("-name"))),
        lambda qs: qs.prefetch_related(Prefetch("customer", models.Customer.objects.filter(name="Bob"))),
        lambda qs: qs.defer("code"),
        lambda qs: qs.distinct(),
        lambda qs: qs.order_by("customer__tier", "-id"),
        lambda qs: qs[2:11],
    ]


def in_order(manager):
    found = manager.all()
    return list(found) if found.ordered else sorted(found, key=lambda each: each.pk)


def columns():
    """Each column with the function that reads it from a thing."""
    from exportjobs.contrib.orm import RelatedColumn

    def of_customer(read, otherwise=None):
        return lambda thing: read(thing.customer) if thing.customer else otherwise

    own = ["small", "price", "code", "at", "key", "flag", "secret", "span", "status", "customer_id", "extra"]
    return [
        *((Column(name), lambda thing, name=name: getattr(thing, name)) for name in own),
        (Column("customer__name"), of_customer(lambda customer: customer.name)),
        (Column("customer__tier"), of_customer(lambda customer: customer.tier)),
        (Column("day__year"), lambda thing: thing.day and thing.day.year),
        (RelatedColumn("customer", value=str), of_customer(str)),
        (Column("twice", value=lambda thing: thing.id * 2), lambda thing: thing.id * 2),
        (Column("tags", join=","), lambda thing: [tag.id for tag in in_order(thing.tags)]),
        (Column("tags__name"), lambda thing: [tag.name for tag in in_order(thing.tags)]),
        (Column("tags__id"), lambda thing: [tag.id for tag in in_order(thing.tags)]),
        (Column("customer__thing__id"), of_customer(lambda each: [one.id for one in in_order(each.thing_set)], [])),
    ]


def rows_of(thing, chosen):
    """Paths through one relation stay paired, and different relations multiply."""
    row = {column.name: read(thing) for column, read in chosen}
    groups = [[name for name in row if name.startswith(prefix)] for prefix in ("tags__", "customer__thing")]
    groups = sorted(filter(None, groups), key=lambda names: list(row).index(names[0]))
    each = [list(zip(*map(row.get, names), strict=True)) or [[None] * len(names)] for names in groups]
    for picks in product(*each):
        yield row | {n: v for names, pick in zip(groups, picks, strict=True) for n, v in zip(names, pick, strict=True)}


def request_for(names, dice):
    tests = {
        "small": [{"gt": 0, "or_null": True}, {"not_in": [1, 2]}, {"lt": 1.5}],
        "code": [{"contains": "É"}, {"starts_with": "50%", "or_null": True}],
        "customer__name": [{"starts_with": "b"}, {"ne": "Bob"}],
        "customer": [{"contains": "ann"}, {"null": True}],
        "tags__name": [{"in": ["b", "c"]}],
        "at": [{"eq": "2026-06-30"}, {"ne": "2026-06-30"}],
        "price": [{"gte": "5"}],
        "twice": [{"gt": 20}],
        "extra": [{"lte": 2}],
        "secret": [{"eq": "hello"}],
        "span": [{"gte": "0:00:00"}],
    }
    request = {"where": {name: dice.choice(tests[name]) for name in names if name in tests and dice.random() < 0.3}}
    keys = [name for name in names if name not in ("tags", "id")]
    if keys and dice.random() < 0.4 and not any(name.startswith(("tags__", "customer__thing")) for name in names):
        request["order_by"] = [dice.choice(keys) + dice.choice(["", " desc"]), "id"]
    return request | ({"rows": 7} if dice.random() < 0.3 else {})


def compare(url, seed, count):
    models = open_shop(url, rows=16)
    from django.db import connection, transaction

    from exportjobs.contrib.django import QuerySetDataset

    dice, fast = random.Random(seed), 0
    for number in range(count):
        queryset = models.Thing.objects.order_by("id")
        for step in steps(models):
            queryset = step(queryset) if dice.random() < 0.2 else queryset
        offered = [pair for pair in columns() if pair[0].name != "extra" or queryset.query.annotations]
        chosen = [(Column("id"), lambda thing: thing.id), *dice.sample(offered, dice.randint(1, 4))]
        names = [column.name for column, _ in chosen]
        request = request_for(names, dice)
        expected = as_python_rows([row for each in queryset.all() for row in rows_of(each, chosen)], names, **request)
        with copies() as copied, dice.choice([nullcontext, transaction.atomic])():
            found = cells(QuerySetDataset("d", queryset, columns=[column for column, _ in chosen]), **request)
        assert found == expected, (number, str(queryset.query)[-400:], names, request, found, expected)
        fast += bool(copied)
    assert fast > count / 5 or not can_copy(connection.connection)
