"""A schedule as the code declares it."""

import threading
from collections.abc import Mapping
from typing import Any

from msgspec.structs import replace

from exportjobs.errors import ConfigError, InvalidRequest
from exportjobs.settings import Settings
from exportjobs.store.enqueue import NewJob
from exportjobs.tasks.context import Context
from exportjobs.tasks.params import is_name
from exportjobs.tasks.submission import Submission, Tasks, fingerprint
from exportjobs.tasks.task import MAX_NAME


class Schedule:
    def __init__(self, name: str, cron: str, timezone: str, submission: Submission, incremental: bool) -> None:
        from exportjobs.tasks.cron import Cron

        if not is_name(name, MAX_NAME):
            raise ConfigError(f"its name must be text of 1 to {MAX_NAME} characters")
        self.name, self.task, self.cron = name, submission.task, Cron(cron, timezone)
        self._submission, self._incremental = submission, incremental
        # A cursor belongs to one request. If the request changes, the next run exports everything.
        self.fingerprint = fingerprint([self.task, submission.owner, dict(submission.params), submission.context])

    def context(self) -> Context:
        """What the host's code is given while a tick's job is being checked."""
        return Context("", self._submission.owner, dict(self._submission.context), threading.Event())

    def check(self, tasks: Tasks, settings: Settings) -> None:
        """Raise `InvalidRequest` for a task or a param that a tick would be refused for."""
        self.new_job(tasks, settings, None)
        if self._incremental and not getattr(tasks.find(self.task, self._submission.owner), "changed_by", None):
            raise InvalidRequest(f"incremental needs a dataset with changed_by, which {self.task!r} is not")

    def new_job(self, tasks: Tasks, settings: Settings, since: str | None) -> NewJob:
        extra: Mapping[str, Any] = {"since": since} if self._incremental and since else {}
        try:
            job = self._submission.new_job(tasks, settings, extra=extra)
        except InvalidRequest as error:
            if not (extra and error.field == "since"):
                raise
            job = self._submission.new_job(tasks, settings)  # The dataset has changed, so it is exported whole.
        return replace(job, schedule=self.name)
