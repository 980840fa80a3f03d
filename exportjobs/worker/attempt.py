"""One run of one job."""

import contextlib
import contextvars
import logging
import threading
import time
from typing import Any

import msgspec

from exportjobs.errors import Canceled, InvalidRequest, JobError, Unavailable
from exportjobs.results.files import Files
from exportjobs.settings import Settings
from exportjobs.store import Batch, Record, Store
from exportjobs.tasks.context import Context
from exportjobs.tasks.registry import Around
from exportjobs.tasks.task import Task
from exportjobs.tasks.values import as_json, storable
from exportjobs.worker import endings
from exportjobs.worker.endings import Cause, Ending

MAX_VALUE = 256 << 10


log = logging.getLogger("exportjobs")


class Attempt:
    def __init__(self, job: Record, task: Task, settings: Settings, store: Store, files: Files) -> None:
        self.job, self.task = job, task
        self.context = Context(
            job.id, job.owner, dict(job.context), threading.Event(), (job, files, self._save_checkpoint)
        )
        self.timeout = task.timeout or settings.timeout
        self.started = time.monotonic()
        self.stopped: Ending | None = None  # why its event was set
        self.given_up = False  # its end has been recorded without waiting for it
        self.reported: tuple[int, int | None] = (job.progress_percent, None)
        self._retention, self._store, self._files = settings.retention, store, files

    def stop(self, ending: Ending) -> None:
        """Set the job's event. However the task then ends, even by returning, `ending` is what is recorded."""
        if self.stopped is None:
            self.stopped = ending
            self.context._stop()

    def run(self, surround: Around) -> Ending:
        """Run the task. Nothing that it raises gets out, and no context variable that it sets."""
        try:
            return self.finish(contextvars.Context().run(self.call, surround))
        except BaseException as error:
            return self.stopped or self._failure(error)
        finally:
            self.context._callbacks.clear()

    def call(self, surround: Around = contextlib.nullcontext) -> Any:
        with surround(self.context), self.context._until_return:
            self.context.check()
            return self.task.run(self.context, msgspec.json.decode(self.job.body))

    def finish(self, value: Any) -> Ending:
        """The ending of a task that has returned `value`."""
        if self.stopped:
            return self.stopped
        if value is not None:
            value = as_json(value, "a task's return value", MAX_VALUE)
        context = self.context
        warnings = tuple(context.warnings.values())
        return Ending(
            Cause.RETURNED,
            None,
            None,
            value,
            context.rows,
            warnings,
            context.written,
            self._retention,
            context.next_since,
        )

    def discard_unless_published(self, job: Record | None) -> None:
        """Remove this attempt's file, unless the job, as the store now has it, succeeded with it."""
        if self.context.written and not (job and job.file and job.token == self.job.token):
            with contextlib.suppress(Unavailable):  # the sweep will have it
                self._files.delete([self.job])

    def _failure(self, error: BaseException) -> Ending:
        passing = isinstance(error, (Unavailable, *self.task.retry_on))
        cause = Cause.PASSING_ERROR if passing else Cause.ERROR
        level = logging.WARNING if passing or isinstance(error, JobError) else logging.ERROR
        job = self.job
        with contextlib.suppress(Exception):  # from one of the host's log filters
            log.log(level, "attempt %d of %s (%r) failed", job.attempt, job.id, job.task, exc_info=error)
        if isinstance(error, JobError | InvalidRequest | Unavailable):
            with contextlib.suppress(Exception):  # a subclass may be broken
                return Ending(cause, storable(error), storable(error.code))
        return msgspec.structs.replace(endings.CRASHED, cause=cause)

    def _save_checkpoint(self, value: Any) -> None:
        def save(batch: Batch) -> bool:
            job = endings.held(batch, self.job)
            if job and job.checkpoint != value:
                batch.update(job, checkpoint=value, interruptions=0)
            return job is not None

        if not self._store.write(save):
            self.stop(endings.LOST)
            raise Canceled
