"""A Django model with each usual field, exported by table and through the ORM, and filtered as the ORM filters."""

import subprocess
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlsplit
from uuid import UUID

import django
from django.conf import settings
from django.db import connection, models

from exportjobs import RowsDataset, SqlDataset
from tests.support.databases import exported, first_column

NOON = datetime(2026, 1, 31, 12, tzinfo=UTC)
FIELDS = {
    "big": (models.BigIntegerField, {}, [-(2**63), 2**53, 2**53 + 1]),
    "flag": (models.BooleanField, {}, [False, True, True]),
    "code": (models.CharField, {"max_length": 9}, ["007", "7", "a"]),
    "price": (
        models.DecimalField,
        {"max_digits": 15, "decimal_places": 2},
        [*map(Decimal, ["-0.15", "9.25", "10.75"])],
    ),
    "weight": (models.FloatField, {}, [0.3, 0.1 + 0.2, 10.5]),
    "day": (models.DateField, {}, [date.min, NOON.date(), date.max]),
    "at": (models.DateTimeField, {}, [NOON, NOON.replace(microsecond=250000), NOON.replace(hour=13)]),
    "clock": (models.TimeField, {}, [time(0), time(9, 0, 0, 5), time(23, 59)]),
    "span": (models.DurationField, {}, [timedelta(hours=-1), timedelta(hours=9, microseconds=5), timedelta(days=1)]),
    "key": (models.UUIDField, {}, [UUID(int=1), UUID(int=2**127), UUID(int=2**128 - 1)]),
    "raw": (models.BinaryField, {}, [b"", b"\x01\x02", b"\xff"]),
}
ALIKE = ["big", "flag", "code", "price", "weight", "day", "clock", "raw"]  # the rest are stored in another form


def test_a_model_is_exported_and_filtered_as_the_orm_has_it(store_url):
    """In a process of its own, since Django's settings are a process's."""
    code = f"from tests.exports.sources.test_django_models import compare; compare({store_url!r})"
    subprocess.run([sys.executable, "-c", code], check=True, cwd=Path(__file__).parents[3])


def compare(url):
    things = filled(url)
    table = SqlDataset("table", source=url, table="shop_thing", order_by="id")
    rows = RowsDataset("rows", lambda ctx: things.values().iterator(), columns=["id", *FIELDS])
    assert exported(table, columns=ALIKE) == exported(rows, columns=ALIKE)
    for dataset in (table, rows):
        names, _, middle, *_ = exported(dataset)
        for name, (*_, (_, value, _)) in FIELDS.items():
            operand = str(value) if name == "key" else middle[names.index(name)]
            for operator, lookup in {"eq": "exact", "gt": "gt"}.items():
                expected = [thing.id for thing in things.filter(**{f"{name}__{lookup}": value})]
                assert first_column(dataset, where={name: {operator: operand}}) == expected, (dataset.name, name)


def filled(url):
    parts = urlsplit(url)
    engine = "sqlite3" if parts.scheme == "sqlite" else "postgresql"
    database = {"NAME": parts.path[1:], "HOST": parts.hostname, "PORT": parts.port, "USER": parts.username}
    settings.configure(DATABASES={"default": {"ENGINE": f"django.db.backends.{engine}", **database}})
    django.setup()
    fields = {name: field(null=True, **options) for name, (field, options, _) in FIELDS.items()}
    meta = type("Meta", (), {"app_label": "shop"})
    model = type("Thing", (models.Model,), {"__module__": __name__, "Meta": meta, **fields})
    with connection.schema_editor() as editor:
        editor.create_model(model)
    for index in range(3):
        model.objects.create(**{name: values[index] for name, (*_, values) in FIELDS.items()})
    model.objects.create()
    return model.objects.order_by("id")
