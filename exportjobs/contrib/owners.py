"""Asking a host whose request it is."""

import inspect
from collections.abc import Callable
from types import NoneType
from typing import Any
from uuid import UUID

from exportjobs.errors import ConfigError

OwnerFunction = Callable[[Any], object] | Callable[[], object]

_NOBODY = ("", "None", "AnonymousUser")  # what `user.username`, `str(user.pk)` and `str(user)` give for a visitor


def asker(owner: OwnerFunction) -> Callable[[Any], Any]:
    """Make `owner=` into a function from the host's request to what `auth` returns."""
    if not callable(owner):
        raise ConfigError("owner must be a function from the request to its owner, or to None for nobody")
    function: Callable[..., object] = owner
    takes_request = bool(inspect.signature(function).parameters)

    def ask(request: Any) -> Any:
        try:
            answer = function(request) if takes_request else function()
        except AttributeError as error:
            if error.name and _nobody(error.obj):  # as in `request.user.team_id`, or `g.user.id`
                return None
            raise
        if _nobody(answer) or answer in _NOBODY:
            return None
        return str(answer) if isinstance(answer, UUID) else answer

    return ask


def _nobody(user: object) -> bool:
    """Whether this is None, even behind a proxy, or the anonymous user of Django or Flask-Login."""
    return isinstance(user, NoneType) or getattr(user, "is_anonymous", None) is True
