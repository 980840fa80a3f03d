"""What every job gets in a process where Django is set up, whether or not that process mounts the API.

Django is imported here only after the host has imported it.
"""

import contextlib
import sys
from collections.abc import Collection, Mapping
from typing import Any
from urllib.parse import quote
from zoneinfo import ZoneInfo

from exportjobs.errors import JobError
from exportjobs.tasks.context import Context

SCHEMA = "django_schema"  # the key, in a job's context, of its django-tenants schema


def is_set_up() -> bool:
    return bool(getattr(getattr(sys.modules.get("django.apps"), "apps", None), "ready", False))


def with_caller(owner: str | None, context: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """Add the language, zone and tenant that are active on this thread to a new job's owner and context.

    Under django-tenants the owner gets its schema as a prefix, since every schema has a user 1. A context that names a
    schema keeps it, as when one job submits another, and its owner may have the prefix already.
    """
    if not is_set_up():
        return owner, context
    from django.utils import translation

    active = {"language": translation.get_language(), "timezone": _zone_name()}
    if SCHEMA not in context and (tenants := _tenants()):
        active[SCHEMA] = schema = _tenant_connection(tenants).schema_name
        owner = owner and _prefix(schema) + owner
    elif owner and context.get(SCHEMA):
        owner = f"{_prefix(context[SCHEMA])}{without_schema(owner, context)}"
    return owner, {key: value for key, value in active.items() if value} | context


def without_schema(owner: str | None, context: Mapping[str, Any]) -> str | None:
    """Return the owner as the host gave it to `with_caller`."""
    return owner.removeprefix(_prefix(context[SCHEMA])) if owner and context.get(SCHEMA) else owner


def is_tenants(context: Mapping[str, Any]) -> bool:
    """Whether a job's context names one of django-tenants' schemas other than the public one."""
    public = tenants.get_public_schema_name() if (tenants := _tenants()) else "public"
    return context.get(SCHEMA) not in (None, public)


def in_tenant_schema() -> bool:
    """Whether this thread is in one of django-tenants' schemas other than the public one."""
    tenants = _tenants()
    return bool(tenants and _tenant_connection(tenants).schema_name != tenants.get_public_schema_name())


def enter(ctx: Context, stack: contextlib.ExitStack) -> None:
    """Give a job's code new connections, and the language, zone and tenant that `with_caller` recorded."""
    _set_connections_aside(stack)
    if is_set_up():
        from django.utils import timezone, translation

        if isinstance(language := ctx.context.get("language"), str):
            stack.enter_context(translation.override(language))
        if zone := ctx.context.get("timezone") or _zone_name():
            stack.enter_context(timezone.override(ZoneInfo(ctx.context.setdefault("timezone", zone))))
    if schema := ctx.context.get(SCHEMA):
        stack.enter_context(_in_schema(schema))
        ctx.owner = without_schema(ctx.owner, ctx.context)


def _set_connections_aside(stack: contextlib.ExitStack) -> None:
    """No job meets a stale connection, or another's session state. Only a test's own connections are kept."""
    if not (connections := _connections()):
        stack.callback(_restore_connections, {}, ())  # The job itself may set Django up.
        return
    earlier = {each.alias: each for each in _opened()}
    kept = {alias for alias, each in earlier.items() if each.in_atomic_block or _is_in_memory(each)}
    stack.callback(_restore_connections, earlier, kept)
    for alias in earlier.keys() - kept:
        del connections[alias]
    for alias, settings in connections.settings.items():
        if alias not in kept and settings["OPTIONS"].get("pool"):  # The pool would hand the session to another user.
            unpooled = {name: value for name, value in settings["OPTIONS"].items() if name != "pool"}
            connections[alias].settings_dict = settings | {"OPTIONS": unpooled}


def _restore_connections(earlier: Mapping[str, Any], kept: Collection[str]) -> None:
    for connection in _opened():
        if connection.alias not in kept:
            del _connections()[connection.alias]
            with contextlib.suppress(Exception):  # A connection that cannot be closed is gone all the same.
                connection.close()
    for alias, connection in earlier.items():
        _connections()[alias] = connection


def _connections() -> Any:
    """Django's connections, or None in a process that has no Django settings."""
    connections = getattr(sys.modules.get("django.db"), "connections", None)
    return connections if connections is not None and sys.modules["django.conf"].settings.configured else None


def _opened() -> list[Any]:
    """This thread's connections."""
    return connections.all(initialized_only=True) if (connections := _connections()) else []


def _is_in_memory(connection: Any) -> bool:
    return bool(connection.vendor == "sqlite" and connection.is_in_memory_db())


def _zone_name() -> str | None:
    """None if the host's times have no zone, or if the active zone has no name in the time zone database."""
    from django.conf import settings
    from django.utils import timezone

    return getattr(timezone.get_current_timezone(), "key", None) if settings.USE_TZ else None


def _tenants() -> Any:
    """The helpers of django-tenants, if the host uses it."""
    if not (is_set_up() and sys.modules["django.apps"].apps.is_installed("django_tenants")):
        return None
    from django_tenants import utils

    return utils


def _tenant_connection(tenants: Any) -> Any:
    return _connections()[tenants.get_tenant_database_alias()]


def _prefix(schema: str) -> str:
    return f"{quote(schema, safe='')}:"


def _in_schema(schema: str) -> Any:
    if not (tenants := _tenants()):
        raise JobError("the job belongs to a tenant, and its worker has not set up django-tenants", code="no_tenant")
    with tenants.schema_context(public := tenants.get_public_schema_name()):
        tenant = tenants.get_tenant_model().objects.filter(schema_name=schema).first()
    if tenant is None and schema != public:
        raise JobError("the job's tenant no longer exists", code="no_tenant")
    return tenants.tenant_context(tenant) if tenant else tenants.schema_context(public)
