"""Each of Django's own fields, with values that are hard to keep."""

from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from functools import partial
from uuid import UUID

from django.contrib.postgres import fields as postgres
from django.db import models

AT = datetime(2026, 6, 30, 22, 31, tzinfo=UTC)
TEXTS = ["", "a", "007", "50% :name ? 'q' \"d\" \\ %s", "é😀\n,", " null "]


def nullable(field, *arguments, **options):
    return partial(field, *arguments, null=True, **options)


OPTIONAL = {
    "small": (nullable(models.SmallIntegerField), [-32768, 0, 1, 2, 7]),
    "integer": (nullable(models.IntegerField), [-(2**31), 0, 3, 2**31 - 1]),
    "big": (nullable(models.BigIntegerField), [-(2**63), 2**53 + 1, 2**63 - 1]),
    "positive_small": (nullable(models.PositiveSmallIntegerField), [0, 32767]),
    "positive": (nullable(models.PositiveIntegerField), [0, 2**31 - 1]),
    "positive_big": (nullable(models.PositiveBigIntegerField), [0, 2**55 + 1]),
    "flag": (nullable(models.BooleanField), [False, True]),
    "weight": (nullable(models.FloatField), [0.1 + 0.2, -1.5e-7, 3.0, 1e20]),
    "price": (nullable(models.DecimalField, max_digits=12, decimal_places=2), [*map(Decimal, ["-0.15", "19.90", "5"])]),
    "wide": (
        nullable(models.DecimalField, max_digits=30, decimal_places=10),
        [Decimal("12345678901234567.0123456789")],
    ),
    "code": (nullable(models.CharField, max_length=40), TEXTS),
    "text": (nullable(models.TextField), TEXTS),
    "email": (nullable(models.EmailField), ["a@example.com"]),
    "slug": (nullable(models.SlugField), ["a-b"]),
    "url": (nullable(models.URLField), ["https://example.com/?a=%20"]),
    "file": (nullable(models.FileField), ["a/b.txt"]),
    "image": (nullable(models.ImageField), ["a/b.png"]),
    "path": (nullable(models.FilePathField), ["/a/b"]),
    "address": (nullable(models.GenericIPAddressField), ["192.0.2.1", "2001:db8::1"]),
    "day": (nullable(models.DateField), [date(1000, 1, 1), AT.date(), date(9998, 12, 31)]),
    "at": (nullable(models.DateTimeField), [AT, AT.replace(microsecond=250), AT.replace(year=1960, month=1)]),
    "clock": (nullable(models.TimeField), [time(0), time(9, 0, 0, 5), time(23, 59)]),
    "span": (nullable(models.DurationField), [timedelta(hours=-1), timedelta(0), timedelta(400, 5, 6)]),
    "key": (nullable(models.UUIDField), [UUID(int=1), UUID(int=2**128 - 2)]),
    "raw": (nullable(models.BinaryField), [b"", b"\0\x01", b"\xff"]),
    "data": (nullable(models.JSONField), [{"a": [1, "é"], "b": "x"}, {"a": 1.5, "b": None}, {"a": True}, "7", 7, []]),
    "pg_numbers": (nullable(postgres.ArrayField, models.DecimalField(max_digits=4, decimal_places=1)), [[], [1, None]]),
    "pg_moments": (nullable(postgres.ArrayField, models.DateTimeField()), [[AT]]),
    "pg_pairs": (nullable(postgres.HStoreField), [{"a": "b", "c": None}]),
    "pg_integers": (nullable(postgres.IntegerRangeField), [(1, 5), (None, 3)]),
    "pg_days": (nullable(postgres.DateRangeField), [(AT.date(), None)]),
    "pg_period": (nullable(postgres.DateTimeRangeField), [(AT, AT + timedelta(1))]),
}
