"""A download that resumes, is checked against the job's size and SHA-256, and gets its name last."""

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
            # The second try is from the first byte: what an earlier run left may be of another file.
            if not (self._complete(part) or self._complete(part)):
                raise CorruptFile(f"the download of {target.name} does not match its size and SHA-256; nothing saved")
            if mode is not None:
                os.fchmod(part.fileno(), mode)
            os.fsync(part.fileno())
            os.replace(part.name, target)

    def _complete(self, part: BufferedRandom) -> bool:
        """Fetch what `part` lacks. If the whole is then wrong, empty it."""
        self._digest = hashlib.file_digest(part, "sha256")
        self._furthest = part.tell()
        if part.tell() < self.file.bytes:
            self.transport.persist(lambda: self._try(part), self.pace)
        if part.tell() == self.file.bytes and self._digest.hexdigest() == self.file.sha256:
            return True
        self._empty(part)
        return False

    def _try(self, part: BufferedRandom) -> None:
        for renewed in (False, True):
            try:
                return self._append(part)
            except ServiceError as error:
                if error.status == 416:  # the service has fewer bytes than the job says
                    break
                if error.status != 403 or renewed:
                    raise
            self.link = self.fresh_link()
        return None

    def _append(self, part: BufferedRandom) -> None:
        # A redirect to a bucket is safe, since the transport sends no key there.
        headers = {"Accept-Encoding": "identity", "Prefer": "redirect"}
        if part.tell():
            # No If-Range: a job's file never changes.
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
