"""What every job gets in a process where Django is set up, whether or not that process mounts the API.

The core reaches this module through `tasks/django.py`. It imports Django only once the host has set Django up.
"""

import contextlib
import sys
from collections.abc import Collection, Mapping
from contextvars import ContextVar
from typing import Any
from zoneinfo import ZoneInfo

from exportjobs.errors import JobError
from exportjobs.tasks.context import Context
from exportjobs.tasks.django import SCHEMA, with_schema, without_schema

# While a tenant's job or its hook runs, this holds the job's owner, with its prefix, and its schema.
_running_for: ContextVar[tuple[str | None, str] | None] = ContextVar("exportjobs_running_for", default=None)


def is_set_up() -> bool:
    return bool(getattr(getattr(sys.modules.get("django.apps"), "apps", None), "ready", False))


def with_caller(owner: str | None, context: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """Add the language, zone and tenant that are active on this thread to a new job's owner and context.

    Under django-tenants the owner gets its schema as a prefix. It may have the prefix already if the context names the
    schema, or if it is the `job.owner` of the job whose task or hook is running.
    """
    if not is_set_up():
        return owner, context
    from django.utils import translation

    if (running := _running_for.get()) and owner and owner == running[0]:
        context = {SCHEMA: running[1]} | context
    active = {"language": translation.get_language(), "timezone": _zone_name()}
    if SCHEMA not in context and (tenants := _tenants()):
        active[SCHEMA] = schema = _tenant_connection(tenants).schema_name
        owner = owner and with_schema(owner, schema)
    elif owner and context.get(SCHEMA):
        owner = with_schema(without_schema(owner, context) or "", context[SCHEMA])
    return owner, {key: value for key, value in active.items() if value} | context


def public_schema() -> str:
    return str(tenants.get_public_schema_name()) if (tenants := _tenants()) else "public"


def in_tenant_schema() -> bool:
    """Whether this thread is in one of django-tenants' schemas other than the public one."""
    tenants = _tenants()
    return bool(tenants and _tenant_connection(tenants).schema_name != public_schema())


def tests_are_running() -> bool:
    """Django's test runner and pytest-django both add an outbox, and a host name for the test client."""
    if not hasattr(sys.modules.get("django.core.mail"), "outbox") or "django.test.utils" not in sys.modules:
        return False
    return "testserver" in sys.modules["django.conf"].settings.ALLOWED_HOSTS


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
        stack.callback(_running_for.reset, _running_for.set((ctx.owner, schema)))
        ctx.owner = without_schema(ctx.owner, ctx.context)


def close_connections() -> None:
    """Close and forget this thread's connections."""
    _restore_connections({}, ())


def _set_connections_aside(stack: contextlib.ExitStack) -> None:
    """Give the job new connections, so that none is stale or has another job's session state. A test's own are kept."""
    if not (connections := _connections()):
        stack.callback(close_connections)  # The job itself may set Django up.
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


def _in_schema(schema: str) -> Any:
    if not (tenants := _tenants()):
        raise JobError("the job belongs to a tenant, and its worker has not set up django-tenants", code="no_tenant")
    with tenants.schema_context(public := tenants.get_public_schema_name()):
        tenant = tenants.get_tenant_model().objects.filter(schema_name=schema).first()
    if tenant is None and schema != public:
        raise JobError("the job's tenant no longer exists", code="no_tenant")
    return tenants.tenant_context(tenant) if tenant else tenants.schema_context(public)
