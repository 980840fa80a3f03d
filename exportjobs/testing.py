"""Running jobs in a test: on the calling thread, and with a store that is thrown away afterwards."""

import contextlib
import tempfile
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from exportjobs.follow_ups.attempt import Attempt as FollowUpAttempt
from exportjobs.job import HOOK, Job
from exportjobs.manager import Manager
from exportjobs.store import Transaction, enqueue, follow_ups, progress
from exportjobs.store.claim import Claim, Claimer
from exportjobs.tasks.task import FunctionTask, Task
from exportjobs.upkeep.janitor import Janitor
from exportjobs.worker import policy
from exportjobs.worker.attempt import Attempt

__all__ = ["Isolated", "Result", "isolated", "run"]


@dataclass(frozen=True)
class Result:
    job: Job
    content: bytes | None  # of the job's file

    @property
    def value(self) -> Any:
        return self.job.value


class Isolated:
    def __init__(self, jobs: Manager) -> None:
        self.jobs = jobs

    def drain(self) -> list[Job]:
        """Run the jobs that are due, and the hooks that follow them, until none is left. Return those jobs.

        A task's error is recorded in its job, as a worker would record it. A hook's error is raised.
        No webhook, file or mail is sent.
        """
        jobs, ran = self.jobs, {}
        while attempt := _next_attempt(jobs):
            attempt.run(jobs.registry.enter)
            _record(jobs, attempt, attempt.outcome or policy.CRASHED)
            ran[attempt.job.id] = True
            self._call_hooks()
        if self._call_hooks():
            ran |= dict.fromkeys((job.id for job in self.drain()), True)
        return [jobs.get(job_id) for job_id in ran]

    def _call_hooks(self) -> bool:
        store, registry = self.jobs.store, self.jobs.registry
        owed = follow_ups.due(store, [(HOOK, name) for name in registry.hooks])
        for each in owed:
            if claimed := store.write(partial(follow_ups.claim, owed=each, worker="test")):
                FollowUpAttempt(claimed, store, registry).call()
                store.write(partial(follow_ups.report, claimed=claimed, failure=None))
        return bool(owed)


@contextlib.contextmanager
def isolated(jobs: Manager) -> Iterator[Isolated]:
    """Give a manager an empty store of its own for the length of the block. No worker starts meanwhile."""
    if jobs.test_store.in_use:  # An earlier test's request to the mount may have started its workers.
        jobs.shutdown(0)
    before, may_start = jobs.settings, jobs.may_start
    with tempfile.TemporaryDirectory() as folder:
        jobs.relocate(f"sqlite:///{folder}/jobs.db", f"{folder}/results")
        jobs.may_start = False
        try:
            yield Isolated(jobs)
        finally:
            jobs.may_start = may_start
            jobs.relocate(before.store, before.results)


def run(
    task: Task | Callable[..., Any],
    params: Mapping[str, Any] | None = None,
    *,
    owner: str | int | None = None,
    context: Mapping[str, Any] | None = None,
    checkpoint: Any = None,
) -> Result:
    """Validate `params` and run one attempt of a task, a dataset or a plain function. The task's error is raised."""
    task = task if isinstance(task, Task) else FunctionTask(task)
    with tempfile.TemporaryDirectory() as folder:
        lanes = {task.lane: 1} if task.lane else {}
        jobs = Manager(store=f"sqlite:///{folder}/jobs.db", results=f"{folder}/results", min_free_mb=0, lanes=lanes)
        jobs.store.database.keep_open = True
        jobs.registry.secret = str  # With a fixed secret, one run accepts the `next_since` of another.
        with contextlib.closing(jobs.store):
            job_id = jobs.submit(jobs.register(task), params, owner=owner, context=context).id
            attempt = _next_attempt(jobs)
            assert attempt
            if checkpoint is not None:
                jobs.store.write(lambda tx: progress.save_checkpoint(tx, attempt.job, checkpoint, None))
            _record(jobs, attempt, attempt.returned(attempt.call()))
            if (job := jobs.get(job_id)).file is None:
                return Result(job, None)
            with jobs.open(job_id) as file:
                return Result(job, file.read())


def _next_attempt(jobs: Manager) -> Attempt | None:
    def claim(tx: Transaction) -> Claim | None:
        enqueue.promote(tx)
        return next(Claimer(jobs.settings, jobs.registry).claims(tx, "test"), None)

    if (found := jobs.store.write(claim)) is None:
        return None
    return Attempt(found._replace(payload=None), jobs.tasks[found.task], threading.Event(), jobs.store, jobs.files)


def _record(jobs: Manager, attempt: Attempt, outcome: policy.Outcome) -> None:
    jobs.store.write(lambda tx: policy.record(tx, attempt.job, outcome, jobs.settings))
    if outcome.wrote:
        Janitor(jobs.store, jobs.files).sweep()
