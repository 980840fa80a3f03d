"""Attempts that a test starts, interrupts and overlaps by hand, with a job's row that is only in memory."""

import contextlib
import hashlib
import threading

import msgspec

from exportjobs import Context, SqlDataset
from exportjobs.errors import Canceled
from exportjobs.results.output import Storage
from exportjobs.store.rows import Kept


class Crash(BaseException):
    """Stands for the death of the process: nothing is saved on the way out."""


class Job:
    def __init__(self, results):
        self.results, self.token = results, 0
        self._checkpoint = self._kept = b"null"

    def claim(self):
        """The context of a new attempt. Every earlier one has lost the job."""
        token = self.token = self.token + 1

        def save(checkpoint, kept):
            if token != self.token:
                raise Canceled
            self._checkpoint, self._kept = msgspec.json.encode(checkpoint), msgspec.json.encode(kept)

        ctx = Context("job", None, {}, threading.Event())
        storage = Storage(self.results, lambda: f"job-{token}", self.kept, save, lambda size: None)
        ctx.attach(storage, token, msgspec.json.decode(self._checkpoint))
        return ctx

    @property
    def kept(self):
        return msgspec.json.decode(self._kept, type=Kept | None)

    def run(self, task, *arguments):
        """Run one attempt to its end, and return its context."""
        ctx = self.claim()
        with ctx.until_return:
            task(ctx, *arguments)
        return ctx

    def contents(self, ctx):
        """The bytes of each file that the attempt would publish, checked against its size and SHA-256."""
        contents = []
        for stored in ctx.published()[0]:
            with self.results.open(stored.key) as file:
                contents.append(data := file.read())
            assert (len(data), hashlib.sha256(data).hexdigest()) == (stored.bytes, stored.sha256)
        return contents


class Interruptible(SqlDataset):
    """Gives its rows a few at a time. `faults` has, for each read in turn, a count of frames and what happens then."""

    frame_rows = 10

    def __init__(self, *arguments, faults=(), **options):
        super().__init__(*arguments, **options)
        self.faults, self.rows_read = list(faults), 0

    @contextlib.contextmanager
    def fetch(self, ctx, *arguments):
        with super().fetch(ctx, *arguments) as rows:
            yield rows._replace(frames=self._frames(ctx, rows.frames))

    def _frames(self, ctx, frames):
        count, fault = self.faults.pop(0) if self.faults else (-1, None)
        for frame in frames:
            for start in range(0, frame.values.height, self.frame_rows):
                if not count:
                    fault(ctx)
                count -= 1
                piece = frame.slice(start, self.frame_rows)
                self.rows_read += piece.values.height
                yield piece


def stop(ctx):
    ctx.canceled.set()


def crash(ctx):
    raise Crash
