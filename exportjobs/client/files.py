"""Where a download may go on this machine, and the hidden files that are kept beside it."""

import errno
import fcntl
import os
import re
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedRandom
from pathlib import Path

from exportjobs.errors import ConfigError, OwnerLimit, Unavailable


def destination(path: str | os.PathLike[str]) -> Path:
    """Check, before any waiting, that a path is a file that we can replace or a folder that we can write."""
    given = os.fspath(path)
    target = Path(os.path.realpath(os.path.expanduser(given)))
    folder = target if target.is_dir() or given.endswith("/") else target.parent
    # Such a path may resolve to a log file that the shell appends to, which must not be replaced.
    stream = given.startswith(("/dev/std", "/dev/fd/", "/proc/self/fd/"))
    if stream or (target.exists() and not (target.is_file() or target.is_dir())):
        raise ConfigError(f"cannot save to {given}: it is not a regular file")
    if not folder.is_dir():
        raise ConfigError(f"cannot save to {given}: there is no folder {folder}")
    if not os.access(folder, os.W_OK | os.X_OK):
        raise ConfigError(f"cannot save to {given}: the folder {folder} is not writable")
    return target


def plain_name(name: str) -> str:
    """Make a file name from the service safe: it cannot leave its folder, be hidden, or look like an option."""
    last = re.split(r"[/\\]", name)[-1]
    return "".join(char if char.isprintable() else "_" for char in last).lstrip(".- ") or "export"


@contextmanager
def held_beside(target: Path, suffix: str, mode: int) -> Iterator[BufferedRandom]:
    """Open or create `.<target>.<suffix>`, and lock it against other runs.

    It is left in place only if the next run can use it: after a kill, a timeout, an outage or a disk error.
    """
    path = target.with_name(f".{target.name}.{suffix}")
    with open(path, "r+b", opener=lambda name, flags: os.open(name, flags | os.O_CREAT | os.O_NOFOLLOW, mode)) as file:
        if is_someone_elses(os.fstat(file.fileno()), path.parent):
            raise PermissionError(errno.EPERM, "it belongs to another user", str(path))

        def in_place() -> bool:
            try:
                return os.path.samestat(os.fstat(file.fileno()), path.lstat())
            except FileNotFoundError:
                return False

        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            alone = in_place()  # The lock's last holder may have renamed the file since we opened it.
        except BlockingIOError:
            alone = False
        if not alone:
            raise BlockingIOError(errno.EAGAIN, "another run is saving to the same place", str(target))
        keep = False
        try:
            yield file
        except (OSError, Unavailable, OwnerLimit):  # A TimedOut is an OSError too.
            keep = file.tell() > 0
            raise
        finally:
            if in_place() and not keep:
                path.unlink()


def is_someone_elses(status: os.stat_result, folder: Path) -> bool:
    """Whether another user made this entry in a shared folder such as /tmp, where they could guess our file's name."""
    return bool(folder.stat().st_mode & stat.S_ISVTX) and status.st_uid != os.geteuid()
