"""Giving a job a copy of the session as it was at the click, so that neither sees the other's later changes."""

import base64
import contextlib
from collections.abc import Iterator
from importlib import import_module
from typing import Any

from django.conf import settings
from django.contrib.sessions.backends.base import SessionBase

from exportjobs.replay.request import StoredRequest

_SESSION = "session"


def remember(request: Any, stored: StoredRequest) -> None:
    """Store the session's data in place of its key."""
    session = getattr(request, "session", None)
    if not isinstance(session, SessionBase):
        return
    if session.modified:  # The code that changed it will run again, and must find what it found the first time.
        session = _store(request.COOKIES.get(settings.SESSION_COOKIE_NAME))
    if data := dict(session.items()):
        stored.state[_SESSION] = base64.b64encode(session.serializer().dumps(data)).decode()
    cookies = stored.variables.get("HTTP_COOKIE", "").split(";")
    others = [each.strip() for each in cookies if each.partition("=")[0].strip() != settings.SESSION_COOKIE_NAME]
    stored.variables["HTTP_COOKIE"] = "; ".join(others)


@contextlib.contextmanager
def copied(stored: StoredRequest) -> Iterator[None]:
    """Give the request the cookie of a new session with that data, for the length of the block."""
    if _SESSION not in stored.state:
        yield
        return
    session = _store(None)
    session.update(session.serializer().loads(base64.b64decode(stored.state[_SESSION])))
    session.save()
    cookie = f"{settings.SESSION_COOKIE_NAME}={session.session_key}"
    stored.variables["HTTP_COOKIE"] = "; ".join(filter(None, [stored.variables["HTTP_COOKIE"], cookie]))
    try:
        yield
    finally:
        with contextlib.suppress(Exception):  # Nobody knows its key, and it expires as any session does.
            session.delete()


def _store(key: str | None) -> Any:
    return import_module(settings.SESSION_ENGINE).SessionStore(session_key=key)
