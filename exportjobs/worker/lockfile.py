"""Telling a dead process on this machine from a slow one: each holds a lock that the kernel frees when it dies."""

import contextlib
import fcntl
import os
from pathlib import Path

from exportjobs.forks import on_fork

# A process can take its own `lockf` lock again, and frees it by closing any descriptor, so it never probes these.
_ours: dict[str, int] = {}


def _forget() -> None:
    while _ours:
        os.close(_ours.popitem()[1])


on_fork(in_child=_forget)


class ProcessLockFiles:
    """The lock files beside a SQLite store. With PostgreSQL there are none, and only leases show who is alive."""

    def __init__(self, store: Path | None) -> None:
        self._folder = store and store.with_name(f"{store.name}-workers")

    def hold(self, worker: str) -> None:
        if self._folder and worker not in _ours:
            self._folder.mkdir(mode=0o700, exist_ok=True)
            descriptor = os.open(self._folder / worker, os.O_RDWR | os.O_CREAT, 0o600)
            fcntl.lockf(descriptor, fcntl.LOCK_EX)
            _ours[worker] = descriptor

    def remove(self, worker: str) -> None:
        """Remove the file of this process, or of a dead one."""
        if self._folder:
            (self._folder / worker).unlink(missing_ok=True)
        if worker in _ours:
            os.close(_ours.pop(worker))

    def dead(self) -> list[str]:
        """The answer is sure only in a transaction, since a process makes and locks its file within one of its own."""
        files = self._folder.glob("[0-9a-f]" * 16) if self._folder else ()
        return [path.name for path in files if path.name not in _ours and _is_free(path)]


def _is_free(path: Path) -> bool:
    with contextlib.suppress(OSError), path.open("rb") as file:
        fcntl.lockf(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
        return True
    return False
