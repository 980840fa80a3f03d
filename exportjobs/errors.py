"""The errors that exportjobs raises. Except for `ConfigError`, each one's message is safe to show to a caller."""

import difflib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager


class ExportJobsError(Exception):
    """The base of our errors. `status`, `code` and `retry_after` say how HTTP reports one."""

    status = 500
    code = "internal_error"
    retry_after: int | None = None
    field: str | None = None


class ConfigError(ExportJobsError, ValueError):
    """A setting, task or dataset is wrong. The message is for the operator."""


class InvalidRequest(ExportJobsError, ValueError):
    """A request is wrong, and no job was made. `field` is the path of the field at fault, such as `where.total.gt`."""

    status, code = 422, "invalid_request"

    def __init__(self, message: str, *, field: str | None = None) -> None:
        super().__init__(message)
        self.field = field


class KeyConflict(ExportJobsError):
    """The idempotency key was used before, with another request."""

    status, code = 422, "key_conflict"


class JobNotFound(ExportJobsError, LookupError):
    """No such job: it never existed, has expired, or is someone else's."""

    status, code = 404, "not_found"


class WrongState(ExportJobsError):
    """The job's state does not allow this: a retry of a running job, say, or the file of an unfinished one."""

    status, code = 409, "wrong_state"


class FileGone(ExportJobsError):
    """The job had a file, which has expired or was erased."""

    status, code = 410, "file_gone"


class OwnerLimit(ExportJobsError):
    """The owner has as many unfinished jobs as `owner_limit` allows, or has taken their share of the disk."""

    status, code, retry_after = 429, "owner_limit", 5


class Unavailable(ExportJobsError):
    """A transient fault: the store, the results or a source is away, or the service is shutting down.

    A task that ends with it runs again while it has attempts left.
    """

    status, code, retry_after = 503, "unavailable", 5


class Outage(Unavailable):
    """Something that the job needs is away. The job waits for it, at no cost in attempts, up to `outage_timeout`."""


class QueueFull(Unavailable):
    """As many jobs are waiting as `queue_size` allows."""

    code = "queue_full"


class JobError(ExportJobsError):
    """Raise it in a task to fail the job with a message that the caller sees."""

    def __init__(self, message: str, *, code: str = "job_error") -> None:
        super().__init__(message)
        self.code = code


class Canceled(BaseException):
    """Raised by `Context.check` once the job must stop. Like KeyboardInterrupt, it passes `except Exception`."""


def invalid(field: str, complaint: str) -> InvalidRequest:
    """Return the error for a field, whose message begins with the field's path."""
    return InvalidRequest(f"{field} {complaint}", field=field)


def unknown(what: str, name: object, choices: Iterable[str]) -> str:
    """Word the error for a name that is not among the choices: "no column 'totl'; did you mean 'total'?"."""
    names = list(choices)
    given = str(name)[:100]
    folded = {choice.casefold(): choice for choice in names}
    if close := difflib.get_close_matches(given.casefold(), folded, n=1):
        return f"no {what} {given!r}; did you mean {folded[close[0]]!r}?"
    return f"no {what} {given!r}; {one_of(names)}"


def one_of(names: list[str]) -> str:
    if not names:
        return "there are none"
    return f"choose from {', '.join(map(repr, names[:20]))}{' and more' if len(names) > 20 else ''}"


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Around the import of an optional library, turn its absence into the command that installs it."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise ConfigError(
            f'{error.name} is not installed; in a checkout of exportjobs, run: pip install ".[{extra}]"'
        ) from error
