"""`exportjobs export` with a service: submit, wait, download and verify."""

import time
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from exportjobs.cli import Interrupted
from exportjobs.cli.cursor import unused_path
from exportjobs.cli.display import Display
from exportjobs.cli.pickup import kept_key
from exportjobs.cli.request import check_name_fits
from exportjobs.client import Client, RemoteJob
from exportjobs.errors import ExportJobsError
from exportjobs.job import Job, JobFile

CANCEL_TIMEOUT = 3.0


@dataclass
class RemoteRun:
    url: str
    token: str
    deadline: float
    job: RemoteJob | None = None  # as last seen, for the report

    def export(self, request: dict[str, Any], target: Path, display: Display, replaces: bool = True) -> Path:
        with (
            Client(self.url, self.token, timeout=self._left()) as client,
            kept_key(target, self.url.rstrip("/"), self.token, request) as key,
        ):
            try:
                if "view" not in request:
                    check_name_fits(target, request, client.datasets)
                self.job = _start(client, request, key)
                self.job = self.job.wait(self._left(), progress=display.show_job if display.watched else None)
                show_bytes = partial(display.show_bytes, total=sum(file.bytes for file in files_of(self.job)))
                path = target if replaces else unused_path(target, self.job)
                return self.job.save(path, self._left(), progress=show_bytes if display.watched else None)
            except KeyboardInterrupt:
                raise Interrupted(f"interrupted; {self._cancel(request, key)}") from None

    def _left(self) -> float:
        return self.deadline - time.monotonic()

    def _cancel(self, request: dict[str, Any], key: str) -> str:
        """Cancel the job. Its idempotency key finds it even if the reply to our POST never came."""
        if self.job and self.job.finished:
            return "nothing was saved"
        try:
            with Client(self.url, self.token, timeout=CANCEL_TIMEOUT) as client:
                self.job = (self.job or _start(client, request, key)).cancel(CANCEL_TIMEOUT)
        except (ExportJobsError, KeyboardInterrupt) as error:
            return f"the job, if there is one, was not canceled: {str(error) or 'interrupted again'}"
        return f"canceled {self.job.id}"


def _start(client: Client, request: dict[str, Any], key: str) -> RemoteJob:
    if "view" in request:
        return client.view(request["view"], idempotency_key=key)
    return client.export(**request, idempotency_key=key)


def files_of(job: Job) -> tuple[JobFile, ...]:
    return (job.file,) if job.file else job.files
