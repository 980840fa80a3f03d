"""Running one job in a test: on the calling thread, with a store of its own, and with the task's error re-raised."""

import tempfile
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from exportjobs.job import Event, Job
from exportjobs.manager import Manager
from exportjobs.store import Batch, Record
from exportjobs.tasks.task import FunctionTask, Task
from exportjobs.worker import endings
from exportjobs.worker.attempt import Attempt

__all__ = ["Result", "run"]


@dataclass(frozen=True)
class Result:
    job: Job
    content: bytes | None  # of the job's file

    @property
    def value(self) -> Any:
        return self.job.value


def run(
    task: Task | Callable[..., Any],
    params: Mapping[str, Any] | None = None,
    *,
    owner: str | int | None = None,
    checkpoint: Any = None,
) -> Result:
    """Validate `params` and run one attempt of a task, a dataset or a plain function."""
    with tempfile.TemporaryDirectory() as folder:
        jobs = Manager(store=f"sqlite:///{folder}/jobs.db", results=f"{folder}/results", min_free_mb=0)
        task = jobs.register(task if isinstance(task, Task) else FunctionTask(task))
        queued = jobs.record(jobs.submit(task, params, owner=owner).id)

        def claim(batch: Batch) -> Record:
            changes = {"worker": "test", "attempt": 1, "started_at": batch.now, "checkpoint": checkpoint}
            return batch.move(queued, Event.CLAIM, **changes)

        attempt = Attempt(jobs.store.write(claim), task, jobs.settings, jobs.store, jobs.files)
        ending = attempt.finish(attempt.call())
        jobs.store.write(lambda batch: endings.end(batch, attempt.job, ending))
        job = jobs.get(queued.id)
        if job.file is None:
            return Result(job, None)
        with jobs.open(job.id) as file:
            return Result(job, file.read())
