"""What a task is given: its owner, its cancel event, and ways to report progress and write its file."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterable, Iterator, Sized
from datetime import UTC, datetime
from typing import Any, BinaryIO, TypeVar

import msgspec

from exportjobs.errors import Canceled
from exportjobs.job import JobColumn, JobWarning
from exportjobs.results.base import KeptBytesGone
from exportjobs.results.output import Outputs, Storage
from exportjobs.store.rows import StoredFile
from exportjobs.tasks.values import as_json, storable

T = TypeVar("T")

MAX_CHECKPOINT = 64 << 10
MAX_WARNINGS = 50

log = logging.getLogger("exportjobs")


class Context:
    """Only an attempt's context has storage. Any other, such as a hook's, cannot write a file or a checkpoint."""

    _outputs: Outputs

    def __init__(
        self,
        job_id: str,
        owner: str | None,
        context: dict[str, Any],
        canceled: threading.Event,
        now: datetime | None = None,
    ) -> None:
        self.job_id, self.owner, self.context, self.canceled = job_id, owner, context, canceled
        self.now = now or datetime.now(UTC)  # In an attempt, it is the time at which the job was created.
        self.attempt = 1
        self.checkpoint: Any = None
        self.sealed: bytes | None = None  # what `submit` was given as `sealed`; only an attempt has it
        # The worker reads these.
        self.percent = 0
        self.next_since: str | None = None
        self.columns: tuple[JobColumn, ...] = ()
        self.rows: int | None = None
        self.warnings: dict[str, JobWarning] = {}
        self._in_parts = False
        self._took_outputs = False  # whether it has asked for a file, even one that it then discarded
        self.saves_when_stopped = False  # whether it saves its place when it is stopped

        self._stage = (0.0, 100.0, 100.0)  # In percent: where the present stage stands, where it ends, and its size.
        self._callbacks: dict[object, Callable[[], object]] = {}
        self._has_output = False
        self.until_return = contextlib.ExitStack()

    def check(self) -> None:
        """Raise `Canceled` if the job must stop: it was canceled or timed out, or the service is shutting down."""
        if self.canceled.is_set():
            raise Canceled

    def sleep(self, seconds: float) -> None:
        """Like `time.sleep`, but a cancel ends it with `Canceled`."""
        self.canceled.wait(seconds)
        self.check()

    def progress(self, percent: float | None = None, *, rows: int | None = None) -> None:
        """Report how far the work is. The percentage never falls within an attempt, and is 100 only on success."""
        if percent is not None and percent > self.percent:
            self.percent = int(min(percent, 99))
        if rows is not None:
            self.rows = int(rows)

    def track(self, items: Iterable[T], total: int | None = None, *, share: float | None = None) -> Iterator[T]:
        """Go through `items`, reporting progress and stopping on cancel. `total` is for items with no length.

        They are `share` of the job, or all that is left of it. Inside another call, they divide that call's item.
        """
        if total is None and isinstance(items, Sized):
            total = len(items)
        self.rows = self.rows or 0
        with self.stage(share if share is not None else 1 if total else 0):
            start, end, _ = self._stage
            step = (end - start) / total if total else 0
            for item in items:
                self.check()
                rows, stop = self.rows, min(start + step, end)
                self._stage = (start, stop, step)
                yield item
                # An item whose own rows were counted, as by a call inside this one, is not a row itself.
                self.progress(start := stop, rows=rows + 1 if self.rows == rows else None)

    @contextlib.contextmanager
    def stage(self, share: float) -> Iterator[None]:
        """Make the block the next `share` of the job, from 0 to 1. Calls of `track` inside it divide that share."""
        if not 0 <= share <= 1:
            raise ValueError(f"a share of the job must be from 0 to 1, not {share!r}")
        start, end, size = self._stage
        stop = min(start + share * size, end)
        self._stage = (start, stop, stop - start)
        try:
            yield
        finally:
            self._stage = (stop, end, size)
        self.progress(stop)

    def warn(self, code: str, detail: str, count: int = 1, *, quiet: bool = False) -> None:
        """Tell the caller something about the result. Counts with the same code add up. `quiet` makes it a note."""
        if earlier := self.warnings.get(code):
            self.warnings[code] = msgspec.structs.replace(earlier, count=earlier.count + int(count))
        elif count and len(self.warnings) < MAX_WARNINGS:
            self.warnings[code] = JobWarning(storable(code), int(count), storable(detail), bool(quiet))

    def save_checkpoint(self, value: Any) -> None:
        """Store a small JSON value, which the next attempt finds in `checkpoint`."""
        value = as_json(value, "a checkpoint", MAX_CHECKPOINT)
        self._outputs.save(value)
        self.checkpoint = value

    def on_cancel(self, callback: Callable[[], object]) -> Callable[[], object]:
        """Have another thread call `callback` when the job must stop. Returns a function that removes it."""
        handle = object()
        self._callbacks[handle] = callback
        if self.canceled.is_set():
            self._call(handle)
        return lambda: self._callbacks.pop(handle, None)

    @contextlib.contextmanager
    def output(self, name: str, *, resume: bool = False, content_type: str | None = None) -> Iterator[BinaryIO]:
        """Open the job's one file, for binary writes. It is published only if the job succeeds.

        Leaving the block by an exception discards the file and the warnings about it, and another may be opened.
        With `resume`, `save_checkpoint` keeps the bytes written so far, and the next attempt's file begins with them.
        Its download has `content_type`, or else the type that its extension implies.
        """
        with contextlib.ExitStack() as stack:
            yield stack.enter_context(self._open(name, resume, content_type))
            self.check()
            # It stays open until the task returns, when an unclosed text wrapper writes its last lines.
            self.until_return.push(stack.pop_all())

    @contextlib.contextmanager
    def _open(self, name: str, resume: bool, content_type: str | None = None) -> Iterator[BinaryIO]:
        outputs, warnings = self.take_outputs(resumable=resume), dict(self.warnings)
        outputs.files.clear()  # Other code may have run this job before, as an export in parts.
        try:
            with outputs.open(name, resume) as file:
                yield file
        except BaseException as error:
            self._has_output, self.warnings = False, warnings
            if isinstance(error, KeptBytesGone):  # The checkpoint is of no use without the bytes that it kept.
                outputs.start_over()
                self.checkpoint = None
            raise
        outputs.put_last(0, self.rows, content_type=content_type)

    # The methods below are for the worker and for exports. Tasks have no need of them.

    @contextlib.contextmanager
    def warnings_apart(self) -> Iterator[dict[str, JobWarning]]:
        """Collect the block's warnings, without making them the job's."""
        own, self.warnings = self.warnings, {}
        try:
            yield self.warnings
        finally:
            self.warnings = own

    def add_warnings(self, warnings: Iterable[JobWarning]) -> None:
        for warning in warnings:
            self.warn(warning.code, warning.detail, warning.count, quiet=warning.quiet)

    def take_outputs(self, *, parts: bool = False, resumable: bool = False) -> Outputs:
        if self._has_output:
            raise RuntimeError("a job has one file, and ctx.output was already called")
        self._has_output = self._took_outputs = True
        self._in_parts, self.saves_when_stopped = parts, resumable
        return self._outputs

    def attach(self, storage: Storage, attempt: int, checkpoint: Any) -> None:
        self._outputs = Outputs(storage, checkpoint, self.check)
        self.attempt, self.checkpoint = attempt, checkpoint

    def published(self) -> tuple[tuple[StoredFile, ...], bool]:
        """The files of a task that has returned, and whether they are parts."""
        if (kept := self._outputs.unfinished) and not self._took_outputs:  # The task had nothing to add to its file.
            with self._open(kept.name, resume=True):
                pass
        return tuple(self._outputs.files) if self._has_output else (), self._in_parts

    @property
    def has_written(self) -> bool:
        """Whether anything of this attempt's own may have reached the results."""
        return self._took_outputs and self._outputs.has_written

    def forget_cancel_callbacks(self) -> None:
        self._callbacks.clear()

    def stop(self) -> None:
        """Set the cancel event, and call the task's `on_cancel` callbacks."""
        self.canceled.set()
        for handle in list(self._callbacks):
            try:
                # A callback may block, and whoever stops the job has other work.
                threading.Thread(target=self._call, args=[handle], name="exportjobs-cancel", daemon=True).start()
            except RuntimeError:  # the interpreter is exiting
                self._call(handle)

    def _call(self, handle: object) -> None:
        if callback := self._callbacks.pop(handle, None):
            try:
                callback()
            except Exception:
                log.exception("an on_cancel callback of %s failed", self.job_id)
