"""`exportjobs export -o s3://…` or `-o sftp://…`: the export is saved in a temporary folder, and then delivered."""

import contextlib
import posixpath
import time
from collections.abc import Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

from exportjobs import manifest
from exportjobs.cli import Interrupted
from exportjobs.cli.display import Display
from exportjobs.client import TimedOut
from exportjobs.client.files import plain_name
from exportjobs.client.parts import path_of_keys
from exportjobs.deliveries.address import Address, as_folder, local_time
from exportjobs.deliveries.parcel import Parcel, draft_names, put_all
from exportjobs.deliveries.place import Found, Item
from exportjobs.errors import ConfigError, Unavailable, unknown
from exportjobs.job import Job, JobFile
from exportjobs.tasks.follow_up import FollowUpError

_PLACEHOLDERS = ("date", "job_id", "owner")
_TAKEN = "an earlier export has that name, and is never replaced; end -o with a slash, or put {job_id} in the name"


class Upload:
    def __init__(self, url: str, options: Mapping[str, Any], deadline: float) -> None:
        self._address, self._options, self._deadline = Address(url), options, deadline
        for name in self._address.placeholders - set(_PLACEHOLDERS):
            raise ConfigError(f"-o has {unknown('placeholder', name, _PLACEHOLDERS)}")

    @contextlib.contextmanager
    def staged(self) -> Iterator[str]:
        """Find a fault of the destination before the export runs, and give the path at which to save the export."""
        address = self._address
        name = plain_name(address.file_name) if address.file_name else ""
        with _reported(), address.place(address.root, self._options) as place:
            found = place.find(Item(name or "export", -1, "", lambda size: iter(())))
        if name and not address.placeholders and found is Found.OTHER:
            raise ConfigError(_TAKEN)
        with TemporaryDirectory(prefix="exportjobs-") as folder:
            yield f"{folder}/{name}"

    def send(self, job: Job, saved: Path, display: Display) -> str:
        """Deliver what was saved, and return its URL. For parts, that is the URL of their manifest."""
        address, total, done = self._address, sum(file.bytes for file in job.all_files), 0

        def open_file(file: JobFile) -> BinaryIO:
            if file is job.keys:
                return path_of_keys(saved, file).open("rb")
            return (saved if job.file else saved / plain_name(file.name)).open("rb")

        def progress(size: int) -> None:
            nonlocal done
            done += size
            if time.monotonic() > self._deadline:
                raise TimedOut("the delivery did not finish in time")
            if display.watched:
                display.show_bytes(done, total, "delivering")

        path = address.filled(local_time(job, {}), {"job_id": job.id, "owner": job.owner})
        folder, name = posixpath.split(path) if address.file_name else (path, "")
        parcel, drafts = Parcel(job, open_file, progress), draft_names(job.id, "", 1)
        with _reported(), address.place(as_folder(folder), self._options) as place:
            if not name:
                items = parcel.deliver(place, drafts)
            elif not put_all(place, items := parcel.items(manifest.without_extension(name), name), drafts, blind=True):
                raise ConfigError(_TAKEN)
        return address.shown(as_folder(folder) + items[0 if job.file else -1].name)


@contextlib.contextmanager
def _reported() -> Iterator[None]:
    """Whoever runs the command has the destination's keys, so its own words hide nothing from them."""
    try:
        yield
    except FollowUpError as error:
        raise Unavailable(f"{error}{f' ({error.__cause__})' if error.__cause__ else ''}") from None
    except KeyboardInterrupt:
        raise Interrupted("interrupted; the export was not delivered") from None
