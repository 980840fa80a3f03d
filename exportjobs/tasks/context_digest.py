"""Telling whether two jobs have the same trusted context, without letting a caller test a guess at it."""

import hmac
from collections.abc import Callable, Collection, Mapping
from contextvars import ContextVar
from typing import Any

import msgspec

# These say how a job writes its rows, and not which rows it reads.
PRESENTATION = ("language", "timezone")

# A function that gives the key of the digests. It is called only if one is made.
digest_secret: ContextVar[Callable[[], str]] = ContextVar("exportjobs_digest_secret", default=str)


def without_presentation(context: Mapping[str, Any], kept: Collection[str] = ()) -> dict[str, Any]:
    return {name: value for name, value in context.items() if name in kept or name not in PRESENTATION}


def digest(context: Mapping[str, Any]) -> bytes:
    """An empty context needs no secret, so its digest is the same with any store."""
    if not context:
        return b""
    return hmac.digest(digest_secret.get()().encode(), msgspec.json.encode(context, order="deterministic"), "sha256")
