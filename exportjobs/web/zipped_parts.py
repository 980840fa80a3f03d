"""One download for a result in parts: a ZIP that is made from the stored parts as it is sent."""

import io
import zipfile
from collections.abc import Generator, Sequence
from typing import TYPE_CHECKING

from exportjobs import manifest
from exportjobs.job import JobFile
from exportjobs.results.files import Files
from exportjobs.store import Record

if TYPE_CHECKING:
    from _typeshed import ReadableBuffer

_CHUNK = 256 << 10


class _Pipe(io.RawIOBase):
    """Holds what `zipfile` has written until it is sent. It cannot seek, so each part's CRC follows its bytes."""

    def __init__(self) -> None:
        self._pieces: list[bytes] = []

    def writable(self) -> bool:
        return True

    def write(self, data: "ReadableBuffer") -> int:
        self._pieces.append(bytes(data))
        return len(self._pieces[-1])

    def take(self) -> bytes:
        pieces, self._pieces = self._pieces, []
        return b"".join(pieces)


def name(parts: Sequence[JobFile]) -> str:
    """For `orders-00001.csv.gz` and the parts after it, this is `orders-parts.zip`."""
    return f"{manifest.stem_of_parts(parts)}-parts.zip"


def chunks(files: Files, job: Record) -> Generator[bytes, None, None]:
    """The ZIP's bytes. The parts are not compressed again, so a download costs the web process little CPU.

    If a part is missing or short, this raises before the ZIP's directory is sent, so no program takes it for whole.
    """
    pipe = _Pipe()
    with zipfile.ZipFile(pipe, "w") as archive:
        for part in job.stored_files:
            entry = _entry(part.name, job)
            entry.file_size = part.bytes  # From this, zipfile knows whether the entry needs ZIP64.
            with files.open(part) as source, archive.open(entry, "w") as target:
                while data := source.read(_CHUNK):
                    target.write(data)
                    yield pipe.take()
            if entry.file_size != part.bytes:
                raise OSError(f"{part.name} of job {job.id} has {entry.file_size} bytes, and not {part.bytes}")
        archive.writestr(_entry(manifest.NAME_AMONG_PARTS, job), manifest.encode(manifest.of(job)))
    yield pipe.take()


def _entry(name: str, job: Record) -> zipfile.ZipInfo:
    entry = zipfile.ZipInfo(name, (job.finished_at or job.created_at).timetuple()[:6])
    entry.external_attr = 0o100644 << 16  # a plain file that all may read
    return entry
