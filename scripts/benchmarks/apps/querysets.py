"""A Django model of the demo's orders, with its exports and its peers'. `BENCH_DATABASE` names the database."""

import csv
import os

import sqlalchemy
from django.core.wsgi import get_wsgi_application
from django.db import models
from django.urls import path
from sqlalchemy import orm

from exportjobs import Manager, SqlDataset
from exportjobs.contrib.django import QuerySetDataset, export, urls
from exportjobs.contrib.sqlalchemy import SelectDataset
from tests.support.django import database, set_up

URL = os.environ["BENCH_DATABASE"]
set_up(DATABASES={"default": database(URL, ATOMIC_REQUESTS=True)}, TIME_ZONE="UTC", ROOT_URLCONF=__name__)


class Order(models.Model):
    id = models.IntegerField(primary_key=True)
    placed_at = models.DateTimeField()
    customer = models.TextField()
    email = models.TextField()
    country = models.TextField()
    status = models.TextField()
    quantity = models.IntegerField()
    total = models.DecimalField(max_digits=10, decimal_places=2)
    weight_kg = models.FloatField()
    gift = models.BooleanField()
    note = models.TextField()

    class Meta:
        app_label, db_table = "bench", "django_orders"


COLUMNS = [field.name for field in Order._meta.fields]
ORDERS = Order.objects.filter(quantity__gt=0)


def with_csv(_, rows, path):
    with open(path, "w", newline="", encoding="utf-8") as file:
        writer = csv.writer(file)
        writer.writerow(COLUMNS)
        writer.writerows(ORDERS.values_list(*COLUMNS)[:rows].iterator())


def with_import_export(_, rows, path):
    from import_export.resources import modelresource_factory

    path.write_text(modelresource_factory(Order)().export(ORDERS[:rows]).csv, encoding="utf-8", newline="")


ENGINE = sqlalchemy.create_engine(URL.replace(":", "+psycopg:", 1), connect_args={"options": "-c timezone=UTC"})


class MappedOrder(orm.declarative_base()):
    __table__ = sqlalchemy.Table("django_orders", sqlalchemy.MetaData(), autoload_with=ENGINE)
    __mapper_args__ = {"primary_key": [__table__.c.id]}  # noqa: RUF012


jobs = Manager()
jobs.register(
    SelectDataset(
        "select", sqlalchemy.select(MappedOrder).where(MappedOrder.quantity > 0), session=orm.sessionmaker(ENGINE)
    )
)
jobs.register(QuerySetDataset("queryset", ORDERS, columns=COLUMNS))
jobs.register(SqlDataset("sql", source=URL, query=str(ORDERS.values_list(*COLUMNS).query)))
urlpatterns = [
    path("orders", lambda request: export(jobs, request, ORDERS, columns=COLUMNS)),
    path("", urls(jobs, owner=lambda request: "bench")),
]
application = get_wsgi_application()
