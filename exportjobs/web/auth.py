"""Who is calling."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from werkzeug.exceptions import Unauthorized
from werkzeug.wrappers import Request

from exportjobs.deliveries.message import is_address
from exportjobs.errors import ConfigError, InvalidRequest
from exportjobs.manager import Manager
from exportjobs.store import credentials
from exportjobs.tasks.submission import owner_name, trusted_context


class Caller:
    """What `auth` returns to say more than the owner's name.

    An admin may list, read, cancel and erase anyone's job, but not fetch their file.
    `context` goes to the caller's jobs, as `ctx.context`. A caller with an `email` may ask for a mail.
    """

    __slots__ = ("admin", "context", "email", "owner")

    def __init__(
        self, owner: str | int, admin: bool = False, context: Mapping[str, Any] | None = None, email: str | None = None
    ) -> None:
        try:
            self.owner: str | None = owner_name(owner)
        except InvalidRequest as error:
            if owner and isinstance(owner, str):  # a name that the caller may have chosen
                raise
            raise ConfigError(f"auth must return an owner, a Caller or None: {error}") from None
        if not isinstance(admin, bool):
            raise ConfigError(f"admin must be True or False, not {type(admin).__name__}")
        if not isinstance(email, str | None):
            raise ConfigError(f"email must be text or None, not {type(email).__name__}")
        self.admin, self.context = admin, trusted_context(context)
        self.email = email.strip() if email and is_address(email.strip()) else None  # A user may have typed anything.

    def __repr__(self) -> str:
        return f"Caller({self.owner!r}, admin={self.admin})"


Auth = Callable[[Request], Caller | str | int | None]

_ANYONE = Caller("anyone", admin=True)
_ANYONE.owner = None


def open_access(request: Request) -> Caller:
    """No login: everyone is an admin, and jobs have no owner."""
    return _ANYONE


@dataclass(frozen=True)
class ApiKeys:
    jobs: Manager

    def __call__(self, request: Request) -> Caller | None:
        scheme, _, key = request.headers.get("Authorization", "").strip().partition(" ")
        found = credentials.find_key(self.jobs.store, key.strip()) if scheme.lower() == "bearer" else None
        return Caller(found.owner, found.admin) if found else None


def api_keys(jobs: Manager) -> Auth:
    """Callers send a key from `exportjobs keys create`, as `Authorization: Bearer`."""
    return ApiKeys(jobs)


def identify(auth: Auth, request: Request) -> Caller:
    answer = auth(request)
    if answer is None:
        with_keys = isinstance(auth, ApiKeys)
        raise Unauthorized("send a valid API key as Authorization: Bearer" if with_keys else "you are not signed in")
    return answer if isinstance(answer, Caller) else Caller(answer)
