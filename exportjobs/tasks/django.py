"""The hook by which the core reaches `contrib/django/jobs.py`, in a process that has imported Django."""

import contextlib
import sys
from collections.abc import Mapping, Sequence
from importlib import import_module
from typing import Any
from urllib.parse import quote

from exportjobs.tasks.context import Context

SCHEMA = "django_schema"  # the key, in a job's context, of its django-tenants schema


def with_caller(owner: str | None, context: dict[str, Any]) -> tuple[str | None, dict[str, Any]]:
    """Add the language, zone and tenant that are active on this thread to a new job's owner and context."""
    return support.with_caller(owner, context) if (support := _support()) else (owner, context)


def enter(ctx: Context, stack: contextlib.ExitStack) -> None:
    """Give a job's code new connections, and the language, zone and tenant that `with_caller` recorded."""
    if support := _support(required=bool(ctx.context.get(SCHEMA))):
        support.enter(ctx, stack)
    else:  # The job itself may set Django up.
        stack.callback(lambda: (support := _support()) and support.close_connections())


def is_tenants(context: Mapping[str, Any]) -> bool:
    """Whether a job's context names one of django-tenants' schemas other than the public one."""
    return context.get(SCHEMA) not in (None, support.public_schema() if (support := _support()) else "public")


def tests_are_running() -> bool:
    return bool((support := _support()) and support.tests_are_running())


def can_send_mail() -> bool:
    return bool((support := _support()) and support.is_set_up())


def send_mail(
    sender: str | None,
    to: Sequence[str],
    subject: str,
    body: str,
    attachments: Sequence[tuple[str, bytes]],
    headers: Mapping[str, str],
) -> None:
    """Send a mail by Django's back end. With no `sender`, it comes from `DEFAULT_FROM_EMAIL`."""
    import_module("exportjobs.contrib.django.mail").send(sender, to, subject, body, attachments, headers)


def check_mail() -> None:
    import_module("exportjobs.contrib.django.mail").check()


def with_schema(owner: str, schema: str) -> str:
    """Every tenant's schema has a user 1, so the name of a job's owner starts with its schema."""
    return f"{quote(schema, safe='')}:{owner}"


def without_schema(owner: str | None, context: Mapping[str, Any]) -> str | None:
    """Return the owner as the host gave it to `with_caller`."""
    return owner.removeprefix(with_schema("", context[SCHEMA])) if owner and context.get(SCHEMA) else owner


def _support(required: bool = False) -> Any:
    return import_module("exportjobs.contrib.django.jobs") if required or "django.conf" in sys.modules else None
