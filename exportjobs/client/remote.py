"""A job on a service, and what can be done with it."""

import itertools
import os
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self
from urllib.parse import quote

from exportjobs.client.download import Download
from exportjobs.client.errors import JobCanceled, JobFailed
from exportjobs.client.files import destination
from exportjobs.client.pace import Pace, retry_after
from exportjobs.client.parts import folder_for, path_of_file, path_of_keys, save_parts
from exportjobs.client.transport import Transport, log
from exportjobs.errors import FileGone
from exportjobs.job import Job, JobFile, State

LONG_POLL = 25.0  # under the 30 s at which many proxies give up
SHORT_POLL = 0.25  # while someone watches the progress


def job_path(job_id: str) -> str:
    return f"/v1/jobs/{quote(job_id, safe='')}"


def log_warnings(job: Job, name: str) -> None:
    for warning in job.warnings:
        say = log.info if warning.quiet else log.warning
        say("%s: %s (%s, count %d)", name, warning.detail, warning.code, warning.count)


class RemoteJob(Job, frozen=True, dict=True):
    """A job as the service last described it. It never changes: its methods return a newer one."""

    def wait(self, timeout: float | None = None, *, progress: Callable[[Self], object] | None = None) -> Self:
        """Return the job once it has ended, however it ended. `progress` gets it a few times a second."""
        return self._wait(self._transport.pace(timeout), progress)

    def save(
        self,
        path: str | os.PathLike[str] = ".",
        timeout: float | None = None,
        *,
        progress: Callable[[int], object] | None = None,
    ) -> Path:
        """Wait for the job, and put its verified file at `path`, or in it if it is a folder.

        A job's parts are saved in the same way, as one folder. Its keys are saved first, beside the file or the folder.
        `progress` gets the count of bytes downloaded. The job's warnings are logged.
        """
        in_parts = self.files or (self.request or {}).get("part_mb")
        target, pace = destination(Path(path) if in_parts else path), self._transport.pace(timeout)
        job = self._wait(pace, None)
        if job.status is not State.SUCCEEDED:
            raise JobFailed(job) if job.status is State.FAILED else JobCanceled(job)
        if job.keys:
            job._save_keys(job.keys, target, pace)
        if job.files:
            target = job._save_parts(target, pace, progress)
        elif job.file:
            target = path_of_file(target, job.file.name)
            Download(self._transport, job.file, job._link, lambda: job._again(pace)._link, pace, progress).save(target)
        else:
            raise FileGone(f"{job.id} has no file")
        log_warnings(job, target.name)
        return target

    def cancel(self, timeout: float | None = None) -> Self:
        """Ask the job to stop. A running one ends a moment later; a finished one is left alone."""
        job, _ = self._transport.call("DELETE", job_path(self.id), type(self), self._transport.pace(timeout))
        return job.on(self._transport)

    def retry(self) -> Self:
        """Start a new job with this failed or canceled one's request."""
        return self._transport.post(f"{job_path(self.id)}/retry", {}, type(self)).on(self._transport)

    def notify_me(self) -> Self:
        """Have the service mail the caller when the job ends."""
        return self._transport.call("POST", f"{job_path(self.id)}/notify", type(self))[0].on(self._transport)

    def erase(self) -> None:
        """Erase the job's file from the service."""
        self._transport.call("DELETE", f"{job_path(self.id)}/file", object)

    def on(self, transport: Transport) -> Self:
        """Tie a decoded job to its service. That is not a field, so it stays out of the job's JSON and repr."""
        vars(self)["transport"] = transport
        return self

    @property
    def _transport(self) -> Transport:
        transport: Transport = vars(self)["transport"]
        return transport

    @property
    def _link(self) -> str:
        return self.result or f"{job_path(self.id)}/file"  # with no link, that route says why

    def _again(self, pace: Pace) -> "RemoteJob":
        """Fetch the job again, for its newly signed links."""
        return self._transport.call("GET", job_path(self.id), RemoteJob, pace)[0]

    def _save_keys(self, keys: JobFile, target: Path, pace: Pace) -> None:
        def link(job: RemoteJob) -> str:
            return (job.keys and job.keys.result) or job._link_by_name(keys.name)

        saved = path_of_file(target, self.file.name) if self.file else folder_for(target, self.files)
        download = Download(self._transport, keys, link(self), lambda: link(self._again(pace)), pace, None)
        download.save(path_of_keys(saved, keys))

    def _link_by_name(self, name: str) -> str:
        return f"{job_path(self.id)}/file/{quote(name, safe='')}"

    def _save_parts(self, target: Path, pace: Pace, progress: Callable[[int], object] | None) -> Path:
        latest: RemoteJob = self
        offsets = list(itertools.accumulate((part.bytes for part in self.files), initial=0))

        def link(index: int, renew: bool = False) -> str:
            nonlocal latest
            latest = self._again(pace) if renew else latest
            signed = latest.files[index].result if latest.files else None
            return signed or self._link_by_name(self.files[index].name)

        def download(index: int, path: Path) -> None:
            report = (lambda size: progress(offsets[index] + size)) if progress else None
            part = Download(self._transport, self.files[index], link(index), lambda: link(index, True), pace, report)
            part.save(path)

        return save_parts(target, self, download)

    def _wait(self, pace: Pace, progress: Callable[[Self], object] | None) -> Self:
        prefer = {"Prefer": f"wait={SHORT_POLL if progress else LONG_POLL:g}"}
        job, plain_polls = self, 0
        while not job.finished:
            asked_at = time.monotonic()
            job, headers = self._transport.call("GET", job_path(self.id), type(self), pace, prefer)
            job.on(self._transport)
            if progress:
                progress(job)
            if job.finished:
                break
            if "Preference-Applied" in headers:
                pace.sleep(asked_at + SHORT_POLL - time.monotonic())  # never spin, whatever the service claims
            else:
                pace.back_off(plain_polls, retry_after(headers.get("Retry-After", "")))
                plain_polls += 1
        return job
