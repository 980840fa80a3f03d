"""Waking the threads that wait for a job to change."""

import contextlib
import threading
from collections.abc import Container, Iterator


class JobWaiters:
    def __init__(self) -> None:
        self._waiters: dict[threading.Event, str] = {}

    @contextlib.contextmanager
    def watch(self, job_id: str) -> Iterator[threading.Event]:
        """An event that is set whenever the job may have changed."""
        event = threading.Event()
        self._waiters[event] = job_id
        try:
            yield event
        finally:
            del self._waiters[event]

    def job_ids(self) -> set[str]:
        return set(self._waiters.copy().values())

    def wake(self, job_ids: Container[str] | None = None) -> None:
        """Wake those who wait for these jobs, or everyone."""
        for event, job_id in self._waiters.copy().items():
            if job_ids is None or job_id in job_ids:
                event.set()
