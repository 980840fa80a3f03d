"""A resumable download. It goes to a hidden file, which is renamed once its size and SHA-256 are right."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import dataclass
from io import BufferedRandom
from pathlib import Path

from exportjobs.client.errors import CorruptFile, ServiceError
from exportjobs.client.files import held_beside
from exportjobs.client.pace import Pace
from exportjobs.client.transport import Transient, Transport
from exportjobs.errors import Unavailable
from exportjobs.job import JobFile

CHUNK = 256 * 1024


@dataclass
class Download:
    transport: Transport
    file: JobFile
    link: str
    fresh_link: Callable[[], str]
    pace: Pace
    progress: Callable[[int], object] | None

    def save(self, target: Path) -> None:
        # A file that is replaced keeps its permissions, so a private one stays private throughout.
        mode = target.stat().st_mode & 0o777 if target.exists() else None
        with held_beside(target, "part", 0o666 if mode is None else mode | 0o600) as part:
            # The second try starts from the first byte, since an earlier run may have left bytes of another file.
            if not (self._complete(part) or self._complete(part)):
                raise CorruptFile(f"the download of {target.name} does not match its size and SHA-256; nothing saved")
            if mode is not None:
                os.fchmod(part.fileno(), mode)
            os.fsync(part.fileno())
            os.replace(part.name, target)

    def _complete(self, part: BufferedRandom) -> bool:
        """Fetch the bytes that `part` lacks, and return whether it is then correct. If it is not, empty it."""
        self._digest = hashlib.file_digest(part, "sha256")
        self._furthest = part.tell()
        if part.tell() < self.file.bytes:
            self.transport.persist(lambda: self._fetch(part), self.pace)
        if part.tell() == self.file.bytes and self._digest.hexdigest() == self.file.sha256:
            return True
        self._empty(part)
        return False

    def _fetch(self, part: BufferedRandom) -> None:
        """Make one try, and get a fresh link if this one has expired."""
        for renewed in (False, True):
            try:
                return self._append(part)
            except ServiceError as error:
                if error.status == 416:  # The service has fewer bytes than the job says.
                    break
                if error.status != 403 or renewed:
                    raise
            self.link = self.fresh_link()
        return None

    def _append(self, part: BufferedRandom) -> None:
        # A redirect to a bucket is safe, since the transport sends no key there.
        headers = {"Accept-Encoding": "identity", "Prefer": "redirect"}
        if part.tell():
            # If-Range is not needed, because a job's file never changes.
            headers["Range"] = f"bytes={part.tell()}-"
        with self.transport.open("GET", self.link, self.pace, headers) as response:
            if response.status_code != 206:
                self._empty(part)
            # iter_content would wait for a full chunk, and lose what it held when the connection dropped.
            while chunk := response.raw.read1(CHUNK, decode_content=True):
                self._digest.update(chunk)
                part.write(chunk)
                part.flush()
                if (size := part.tell()) > self.file.bytes:
                    return
                if size > self._furthest:
                    self._furthest = size
                    self.pace.advanced()
                if self.progress:
                    self.progress(size)
            whole = response.status_code == 200 and "Content-Length" in response.headers
        if part.tell() < self.file.bytes and not whole:
            raise Transient(Unavailable(f"the download stopped at byte {part.tell()} of {self.file.bytes}"))

    def _empty(self, part: BufferedRandom) -> None:
        part.seek(0)
        part.truncate()
        self._digest = hashlib.sha256()
