"""Each slow view is also served with no job, below `/plain/`, so that the two files can be compared."""

import contextlib

import django_tables2 as tables
from django.apps import apps
from django.contrib import admin
from django.contrib.auth.decorators import login_required
from django.http import HttpResponse
from django.urls import include, path
from django.utils.decorators import method_decorator
from django.utils.html import format_html
from django_filters import CharFilter, FilterSet
from django_filters.rest_framework import DjangoFilterBackend
from django_filters.views import FilterView
from django_tables2.export import ExportMixin as TableExportMixin
from import_export.admin import ExportMixin
from oscar.apps.dashboard.catalogue.views import ProductListView
from rest_framework import generics, permissions, renderers, serializers
from rest_framework.authentication import TokenAuthentication
from rest_framework.exceptions import AuthenticationFailed
from rest_framework_csv.renderers import CSVRenderer

from exportjobs import Manager
from exportjobs.contrib.django import background, export, export_action, urls
from scripts.compatibility.sites.project import admin_urls
from scripts.compatibility.sites.shop.models import Place, Sale

jobs = Manager(min_free_mb=0)


def owner(request):
    with contextlib.suppress(AuthenticationFailed):
        user, _ = TokenAuthentication().authenticate(request) or (request.user, None)
        return user.pk


class SaleFilter(FilterSet):
    item = CharFilter(lookup_expr="startswith")


@login_required
def filtered(request):
    found = SaleFilter(request.GET, queryset=request.user.sale_set.order_by("id"))
    if "export" in request.GET:
        return export(jobs, request, found.qs, columns=["id", "item", "seller__username"], format="xlsx")
    return HttpResponse(format_html("<form>{}<button name=export>Export</button></form>", found.form))


class SaleTable(tables.Table):
    class Meta:
        model, fields = Sale, ("id", "item", "price")


class Table(TableExportMixin, tables.SingleTableMixin, FilterView):
    table_class, filterset_class = SaleTable, SaleFilter

    def get_queryset(self):
        return self.request.user.sale_set.all()


class Products(ProductListView):
    def get(self, request):
        return export(jobs, request, self.get_queryset().order_by("upc"), columns=["upc", "product_class__name"])


class SaleSerializer(serializers.ModelSerializer):
    class Meta:
        model, fields = Sale, ("id", "item")


class Api(generics.ListAPIView):
    authentication_classes, permission_classes = (TokenAuthentication,), (permissions.IsAuthenticated,)
    renderer_classes, serializer_class = (renderers.JSONRenderer, CSVRenderer), SaleSerializer
    filter_backends, filterset_class = (DjangoFilterBackend,), SaleFilter

    def get_queryset(self):
        return self.request.user.sale_set.order_by("id")


@method_decorator(background(jobs, when=lambda request: request.accepted_renderer.format == "csv"), name="list")
class SlowApi(Api):
    pass


@admin.register(Sale)
@method_decorator(background(jobs, when=lambda request: request.method == "POST"), name="export_action")
class SaleAdmin(ExportMixin, admin.ModelAdmin):
    list_display = ("id", "seller", "item", "price")
    search_fields = ("item",)

    def get_queryset(self, request):
        return super().get_queryset(request).filter(seller=request.user)


@admin.register(Place)
class PlaceAdmin(admin.ModelAdmin):
    list_display = ("name", "kind")

    def get_queryset(self, request):
        return super().get_queryset(request).select_subclasses()


admin.site.add_action(export_action(jobs, format="csv", description="Export in the background"))

slow = background(jobs, when=lambda request: "_export" in request.GET)
urlpatterns = [
    *admin_urls(),
    path("exports/", include(urls(jobs, owner=owner))),
    path("filtered", filtered),
    path("table", slow(Table.as_view())),
    path("plain/table", Table.as_view()),
    path("products", Products.as_view()),
    path("api/sales", SlowApi.as_view()),
    path("plain/api/sales", Api.as_view()),
    path("oscar/", include(apps.get_app_config("oscar").urls[0])),
]
