"""The rows of an admin action, as plain data that a worker turns back into a queryset.

A `ModelAdmin` may narrow its queryset by anything in the request, most of which no worker has. So the selection is the
SQL that the request itself made for the rows' keys.
"""

import base64
from contextlib import suppress
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any
from uuid import UUID

import msgspec
from django.apps import apps
from django.contrib.admin.sites import all_sites
from django.contrib.auth import get_user_model
from django.core.exceptions import EmptyResultSet
from django.db import connections
from django.db.models.expressions import RawSQL
from django.http import HttpRequest, QueryDict
from django.urls import Resolver404, resolve

from exportjobs.contrib.django.admin.session import SessionState
from exportjobs.errors import JobError

_TYPES = {kind.__name__: kind for kind in (datetime, date, time, timedelta, Decimal, UUID)}


class Selection(msgspec.Struct):
    site: str
    model: str
    database: str
    session: SessionState
    sql: str | None  # None if no row can match
    params: list[Any]
    ordering: list[str] | None  # None if the queryset has annotations or an order that names cannot express
    related: list[str] | None  # the arguments of its `select_related`, if it has one
    user: str
    path: str
    host: str
    query_string: str

    @classmethod
    def of(cls, model_admin: Any, request: Any, queryset: Any) -> "Selection":
        query, model = queryset.query, queryset.model
        keys = model._base_manager.using(queryset.db).filter(pk__in=queryset.values("pk")).order_by().values("pk")
        connection = connections[keys.db]
        try:
            sql, params = keys.query.get_compiler(keys.db).as_sql()
        except EmptyResultSet:
            sql, params = None, ()
        if sql and connection.vendor == "postgresql":  # Its params may be arrays, ranges or the driver's own wrappers.
            sql, params = connection.ops.compose_sql(sql, params).replace("%", "%%"), ()  # type: ignore[attr-defined]
        is_plain = not (query.annotations or query.extra) and all(isinstance(term, str) for term in query.order_by)
        return cls(
            site=model_admin.admin_site.name,
            model=model_admin.opts.label,
            database=keys.db,
            session=SessionState.of(keys.db),
            sql=sql,
            params=list(map(_packed, params)),
            ordering=list(query.order_by) if is_plain and query.standard_ordering else None,
            related=_paths(query.select_related) if query.select_related else None,
            user=request.user._meta.pk.value_to_string(request.user),
            path=request.path_info,
            host=request.get_host(),
            query_string=request.GET.urlencode(),
        )

    def model_admin(self) -> Any:
        model = apps.get_model(self.model)
        for site in all_sites:
            if site.name == self.site and site.is_registered(model):
                # Django has `get_model_admin` only from version 5.0.
                return site.get_model_admin(model) if hasattr(site, "get_model_admin") else site._registry[model]
        raise JobError("the worker's admin site does not have this model", code="admin_changed")

    def request(self) -> Any:
        """A stand-in for the user's request to the change list. No middleware has seen it."""
        request: Any = HttpRequest()
        request.method, request.path, request.path_info = "GET", self.path, self.path
        request.META |= {"HTTP_HOST": self.host, "QUERY_STRING": self.query_string}
        request.GET, request.session = QueryDict(self.query_string), {}
        request.user = get_user_model()._base_manager.get(pk=self.user)
        # In Django 4.2 this module reads the settings as it is imported, and ours may be imported before they exist.
        from django.contrib.messages.storage.cookie import CookieStorage

        request._messages = CookieStorage(request)
        if tenant := getattr(connections[self.database], "tenant", None):
            request.tenant = tenant
        with suppress(Resolver404):  # A middleware may have chosen other URLs.
            request.resolver_match = resolve(self.path)
        return request

    def queryset(self) -> Any:
        rows = apps.get_model(self.model)._base_manager.using(self.database)
        keys: Any = RawSQL(self.sql, list(map(_unpacked, self.params))) if self.sql else []
        if self.ordering is not None:
            rows = rows if self.related is None else rows.select_related(*self.related)
            return rows.filter(pk__in=keys).order_by(*self.ordering)
        # Only the ModelAdmin can add its annotations. The rows are still those of the request, neither more nor fewer.
        listed = self.model_admin().get_changelist_instance(self.request()).queryset.using(self.database)
        if rows.filter(pk__in=keys).exclude(pk__in=listed.values("pk")).exists():
            message = "the admin's annotated queryset depends on more of the request than its user, host and query"
            raise JobError(message, code="admin_changed")
        return listed.filter(pk__in=keys)


def _paths(tree: Any) -> list[str]:
    """A query holds its `select_related` as nested dicts, or as True for every relation."""
    branches = tree.items() if isinstance(tree, dict) else ()
    return [path for name, below in branches for path in [f"{name}__{rest}" for rest in _paths(below)] or [name]]


def _packed(value: Any) -> Any:
    if isinstance(value, bytes | bytearray | memoryview):
        return ["bytes", base64.b64encode(value).decode()]
    name = next((name for name, kind in _TYPES.items() if isinstance(value, kind)), None)
    return [name, msgspec.to_builtins(value)] if name else value


def _unpacked(value: Any) -> Any:
    if not isinstance(value, list):
        return value
    name, text = value
    return msgspec.convert(text, _TYPES.get(name, bytes))
