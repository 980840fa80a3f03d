"""Telling whether two jobs have the same trusted context, without letting a caller test a guess at it."""

import contextlib
import hmac
from collections.abc import Callable, Collection, Iterator, Mapping
from contextvars import ContextVar
from typing import Any

import msgspec

# These say how a job writes its rows, and not which rows it reads.
PRESENTATION = ("language", "timezone")

_secret: ContextVar[Callable[[], str]] = ContextVar("context_secret", default=str)


@contextlib.contextmanager
def keyed_by(secret: Callable[[], str]) -> Iterator[None]:
    """Make the digests in this block with that secret. It is fetched only if one is made."""
    token = _secret.set(secret)
    try:
        yield
    finally:
        _secret.reset(token)


def without_presentation(context: Mapping[str, Any], kept: Collection[str] = ()) -> dict[str, Any]:
    return {name: value for name, value in context.items() if name in kept or name not in PRESENTATION}


def digest(context: Mapping[str, Any]) -> bytes:
    """An empty context needs no secret, so its digest is the same with any store."""
    if not context:
        return b""
    return hmac.digest(_secret.get()().encode(), msgspec.json.encode(context, order="deterministic"), "sha256")
