"""A named destination, which is the handler of the deliveries to it."""

from collections.abc import Callable, Mapping
from typing import Any, BinaryIO, Protocol

from exportjobs.deliveries import inbox, place
from exportjobs.deliveries.address import Address, as_folder, local_time
from exportjobs.deliveries.inbox import Inbox
from exportjobs.deliveries.parcel import Parcel, draft_names
from exportjobs.errors import ConfigError, FileGone
from exportjobs.job import DELIVERY, Job, JobFile
from exportjobs.results import links
from exportjobs.results.files import Files
from exportjobs.settings import Settings
from exportjobs.store import Record, Store
from exportjobs.store.follow_ups import Owed
from exportjobs.store.record import GONE
from exportjobs.tasks.context import Context
from exportjobs.tasks.follow_up import FollowUpAttempt, FollowUpError, Handler
from exportjobs.tasks.params import is_name

Url = str | Callable[[Context], str]


class Service(Protocol):
    """What a destination needs of its manager. A test may move the manager to another store."""

    settings: Settings
    store: Store
    files: Files


class Destination(Handler):
    """The URL and each option may be a function of the job's context, which is called for each attempt."""

    kind = DELIVERY
    at_once = 128

    def __init__(self, service: Service, name: str, url: Url, options: Mapping[str, Any]) -> None:
        if not is_name(name, 100):
            raise ConfigError("its name must be text of 1 to 100 characters")
        self._service, self.name, self._url, self._options = service, name, url, options
        self.varies = any(map(callable, (url, *options.values())))
        if not callable(url):
            self._checked(url, options)

    def receiver(self, owed: Owed) -> str:
        return f"{self.name} for {owed.owner}" if self.varies else self.name

    def run(self, attempt: FollowUpAttempt) -> None:
        if not attempt.job.stored_files:
            raise FollowUpError(GONE, final=True)
        try:
            self._deliver(attempt)
        except ConfigError as error:  # The job's owner sees the outer error, and only admins see its cause.
            raise FollowUpError("the destination's settings do not fit this job") from error

    def check(self) -> None:
        """Show that files can be delivered. A destination that `varies` is known only when a job has a context."""
        assert isinstance(self._url, str)
        if isinstance(target := self._checked(self._url, self._options), Inbox):
            target.check()
        else:
            with target.place(target.root, self._options) as connected:
                connected.check()

    def _deliver(self, attempt: FollowUpAttempt) -> None:
        job, ctx = attempt.job, attempt.ctx
        parcel = Parcel(job, lambda file: self._open(job, file), lambda size: attempt.progress())
        options = {name: _resolved(name, value, ctx) for name, value in self._options.items()}
        if isinstance(target := self._checked(_resolved("its URL", self._url, ctx), options), Inbox):
            target.deliver(job, self.name, parcel, lambda file, seconds: self._link(job, file, seconds))
        else:
            folder = target.filled(local_time(job, ctx.context), ctx.context | {"job_id": job.id, "owner": job.owner})
            with target.place(as_folder(folder), options) as connected:
                parcel.deliver(connected, draft_names(job.id, self.name, ctx.attempt))

    def _checked(self, url: str, options: Mapping[str, Any]) -> Inbox | Address:
        """Parse the URL and check the options. If an option is still a function, only its name is checked."""
        if isinstance(url, str) and url.strip().lower().startswith(inbox.SCHEME):
            return Inbox(url, self._service.settings, **place.known_options(options, Inbox))
        address = Address(url)
        if address.file_name:
            raise ConfigError("the URL names a folder, so end it with a slash; a file's name comes from its job")
        address.place(address.root, options)
        return address

    def _open(self, job: Record, file: JobFile) -> BinaryIO:
        try:
            return self._service.files.open(next(each for each in job.stored_files if each.name == file.name))
        except FileGone as error:
            raise FollowUpError(str(error), final=True) from None

    def _link(self, job: Job, file: JobFile, seconds: float) -> str:
        return f"{self._service.settings.public_url}{links.path(self._service.store, job.id, file.name, seconds)}"


def _resolved(what: str, value: Any, ctx: Context) -> Any:
    if not callable(value):
        return value
    if (result := value(ctx)) in (None, "", {}):  # Leaving it out might fall back on the service's own keys.
        raise ConfigError(f"the function for {what} returned nothing")
    return result
