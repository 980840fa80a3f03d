"""`exportjobs export -o s3://…` or `-o sftp://…`: the export is saved in a temporary folder, and then delivered."""

import contextlib
import posixpath
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import Future, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO, TypeVar

from msgspec.structs import replace

from exportjobs import manifest
from exportjobs.cli import Interrupted
from exportjobs.cli.display import Display
from exportjobs.client import TimedOut
from exportjobs.client.files import plain_name
from exportjobs.client.parts import path_of_keys
from exportjobs.deliveries.address import Address, as_folder, local_time
from exportjobs.deliveries.parcel import Parcel, draft_names, put_all
from exportjobs.deliveries.place import Found, Item, Place
from exportjobs.errors import Canceled, ConfigError, Unavailable, unknown
from exportjobs.job import Job, JobFile
from exportjobs.tasks.follow_up import FollowUpError

T = TypeVar("T")

_CLEAN_UP_WAIT = 5  # seconds for a delivery that was stopped to remove what it has sent
_PLACEHOLDERS = ("date", "job_id", "owner")
_TAKEN = "an earlier export has that name, and is never replaced; end -o with a slash, or put {job_id} in the name"


class Upload:
    def __init__(self, url: str, options: Mapping[str, Any], deadline: float) -> None:
        self._address, self._options, self._deadline = Address(url), options, deadline
        self._is_stopped = False
        for name in self._address.placeholders - set(_PLACEHOLDERS):
            raise ConfigError(f"-o has {unknown('placeholder', name, _PLACEHOLDERS)}")

    @contextlib.contextmanager
    def staged(self) -> Iterator[str]:
        """Find a fault of the destination before the export runs, and give the path at which to save the export."""
        address = self._address
        name = plain_name(address.file_name) if address.file_name else ""
        probe = Item(name or "export", -1, "", lambda size: iter(()))  # No file has this size, so any is another.
        found = self._at(address.root, lambda place: place.find(probe))
        if name and not address.placeholders and found is Found.OTHER:
            raise ConfigError(_TAKEN)
        with TemporaryDirectory(prefix="exportjobs-") as folder:
            yield f"{folder}/{name}"

    def send(self, job: Job, saved: Path, display: Display) -> str:
        """Deliver what was saved, and return its URL. For parts, that is the URL of their manifest."""
        job = _with_plain_names(job)
        address, total, done = self._address, sum(file.bytes for file in job.all_files), 0

        def open_file(file: JobFile) -> BinaryIO:
            if file is job.keys:
                return path_of_keys(saved, file).open("rb")
            return (saved if job.file else saved / file.name).open("rb")

        def progress(size: int) -> None:
            nonlocal done
            done += size
            if self._is_stopped:
                raise Canceled
            if display.watched:
                display.show_bytes(min(done, total), total, "delivering")

        path = address.filled(local_time(job, {}), {"job_id": job.id, "owner": job.owner})
        folder, name = posixpath.split(path) if address.file_name else (path, "")
        parcel, drafts = Parcel(job, open_file, progress), draft_names(job.id, "", 1)

        def deliver(place: Place) -> list[Item]:
            if not name:
                return parcel.deliver(place, drafts)
            items = parcel.items(manifest.without_extension(name), name)
            if not put_all(place, items, drafts, may_be_hidden=True):
                raise ConfigError(_TAKEN)
            return items

        items = self._at(as_folder(folder), deliver)
        return address.public_url(as_folder(folder) + items[0 if job.file else -1].name)

    def _at(self, folder: str, work: Callable[[Place], T]) -> T:
        """Connect and do the work. It has a thread of its own, so that a silent server cannot outlast `--timeout`."""
        outcome: Future[T] = Future()

        def run() -> None:
            try:
                with self._address.place(folder, self._options) as place:
                    result = work(place)
                outcome.set_result(result)
            except BaseException as error:
                outcome.set_exception(error)

        threading.Thread(target=run, name="exportjobs-delivery", daemon=True).start()
        try:
            if not wait([outcome], min(self._deadline - time.monotonic(), threading.TIMEOUT_MAX)).done:
                raise TimedOut("the delivery did not finish in time")
            return outcome.result()
        except FollowUpError as error:  # Whoever runs the command has the destination's keys, and may see the cause.
            raise Unavailable(f"{error}{f' ({error.__cause__})' if error.__cause__ else ''}") from None
        except KeyboardInterrupt:
            raise Interrupted("interrupted; the export was not delivered") from None
        finally:
            self._is_stopped = not outcome.done()
            wait([outcome], _CLEAN_UP_WAIT)


def _with_plain_names(job: Job) -> Job:
    """The names may come from a service, and must not lead out of the destination's folder."""

    def plain(file: JobFile) -> JobFile:
        return replace(file, name=plain_name(file.name))

    files = tuple(map(plain, job.files))
    return replace(job, file=job.file and plain(job.file), files=files, keys=job.keys and plain(job.keys))
