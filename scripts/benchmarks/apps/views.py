"""A Django site with slow views and two admin lists. `BENCH_DATABASE` names the database."""

import csv
import os

from django.core.wsgi import get_wsgi_application

from exportjobs import Manager
from scripts.compatibility.sites import project
from tests.support.django import database, set_up

set_up(
    **project.SETTINGS,
    DATABASES={"default": database(os.environ["BENCH_DATABASE"], ATOMIC_REQUESTS=True, CONN_MAX_AGE=None)},
    INSTALLED_APPS=[*project.CONTRIB, "import_export"],
    MIDDLEWARE=project.MIDDLEWARE,
    ROOT_URLCONF=__name__,
    IMPORT_EXPORT_SKIP_ADMIN_EXPORT_UI=True,
    IMPORT_EXPORT_SKIP_ADMIN_LOG=True,
)

# Django must be set up before these are imported.
# ruff: noqa: E402
from django.contrib import admin, auth
from django.contrib.auth.decorators import login_required
from django.db import connection, models
from django.http import HttpResponse, StreamingHttpResponse
from django.middleware.csrf import get_token
from django.urls import path
from import_export import fields, resources
from import_export.admin import ExportMixin
from import_export.formats.base_formats import CSV

from exportjobs.contrib.django import background, export_action, urls

jobs = Manager()
FIELDS = ("id", "placed_at", "status", "quantity", "total", "note")


class Customer(models.Model):
    name = models.TextField()

    class Meta:
        app_label = "auth"  # The admin lists only the models of installed apps.

    def __str__(self):
        return self.name


class Order(models.Model):
    customer = models.ForeignKey(Customer, models.CASCADE)
    placed_at = models.DateTimeField()
    status = models.TextField()
    quantity = models.IntegerField()
    total = models.DecimalField(max_digits=10, decimal_places=2)
    note = models.TextField()

    class Meta:
        app_label = "auth"

    def summary(self):
        return f"{self.quantity} for {self.total}"


def admin_site(column):
    """A site whose list has one more column, and can be exported by our action or by django-import-export's view."""

    class Resource(resources.ModelResource):
        extra = fields.Field(attribute=column, column_name=column, readonly=True)

        class Meta:
            model, fields = Order, (*FIELDS, "extra")

    class OrderAdmin(ExportMixin, admin.ModelAdmin):
        list_display, actions = (*FIELDS, column), (export_action(jobs, format="csv"),)
        resource_classes, formats = (Resource,), (CSV,)

    site = admin.AdminSite(column)
    site.register(Order, OrderAdmin)
    return site


def sign_in(request):
    if not (user := auth.get_user_model().objects.first()):
        user = auth.get_user_model().objects.create_superuser("ann")
    auth.login(request, user)
    return HttpResponse(get_token(request))


def empty(request):
    return HttpResponse(content_type="text/csv")


def orders(request):
    response = HttpResponse(content_type="text/csv")
    writer = csv.writer(response)
    writer.writerow(FIELDS)
    writer.writerows(Order.objects.values_list(*FIELDS).iterator())
    return response


def stream(request, megabytes):
    return StreamingHttpResponse((os.urandom(32) * 2048 for _ in range(16 * megabytes)), "application/octet-stream")


urlpatterns = [
    path("sign-in", sign_in),
    path("exports/", urls(jobs, owner=lambda request: request.user.pk)),
    *(path(f"{column}/", admin_site(column).urls) for column in ("customer", "summary")),
    *(path(f"plain/{view.__name__}", login_required(view)) for view in (empty, orders)),
    *(path(view.__name__, login_required(background(jobs)(view))) for view in (empty, orders)),
    path("stream/<int:megabytes>", login_required(background(jobs)(stream))),
]
application = get_wsgi_application()

if __name__ == "__main__":
    project.create_tables(connection)
