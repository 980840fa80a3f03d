"""Telling that a host's tests are running, so that their jobs stay out of its real store."""

import sys
from collections.abc import Iterable


def are_running(wrappers: Iterable[object]) -> bool:
    """`wrappers` are a manager's, among which the Flask mount keeps its app's `app_context`."""
    return _under_django() or ("flask" in sys.modules and _under_flask(wrappers))


def _under_django() -> bool:
    """Django's test runner and pytest-django both add an outbox, and a host name for the test client."""
    if not hasattr(sys.modules.get("django.core.mail"), "outbox") or "django.test.utils" not in sys.modules:
        return False
    return "testserver" in sys.modules["django.conf"].settings.ALLOWED_HOSTS


def _under_flask(wrappers: Iterable[object]) -> bool:
    import flask

    apps = [getattr(wrapper, "__self__", None) for wrapper in wrappers]
    if flask.has_app_context():
        apps.append(flask.current_app)
    return any(getattr(app, "testing", False) for app in apps)
