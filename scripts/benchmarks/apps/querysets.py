"""A Django model of the demo's orders, with its exports and its peers'. `BENCH_DATABASE` names the database."""

import csv
import os

from django.db import models

from exportjobs import Manager, SqlDataset, create_app, open_access
from exportjobs.contrib.django import QuerySetDataset
from tests.support.django import database, set_up

URL = os.environ["BENCH_DATABASE"]
set_up(DATABASES={"default": database(URL)}, TIME_ZONE="UTC")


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


jobs = Manager()
jobs.register(QuerySetDataset("queryset", ORDERS, columns=COLUMNS))
jobs.register(SqlDataset("sql", source=URL, query=str(ORDERS.values_list(*COLUMNS).query)))
app = create_app(jobs, auth=open_access)
