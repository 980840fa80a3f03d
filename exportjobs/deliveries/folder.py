"""A folder on this machine, or on a share that it has mounted."""

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from exportjobs.deliveries.place import FULL, REFUSES_WRITE, Found, Item, Place
from exportjobs.disk import sync_to_disk
from exportjobs.errors import ConfigError
from exportjobs.tasks.follow_up import FollowUpError

_BLOCK = 1 << 20
_MESSAGES = {errno.ENOSPC: FULL, errno.EDQUOT: FULL, errno.EACCES: REFUSES_WRITE, errno.EROFS: REFUSES_WRITE}


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise FollowUpError(_MESSAGES.get(error.errno or 0, "the destination's folder cannot be written")) from error


class FolderPlace(Place):
    def __init__(self, authority: str, folder: str) -> None:
        if authority not in ("", "localhost"):
            raise ConfigError("a folder's URL has three slashes and an absolute path, as in file:///srv/drop/")
        super().__init__(authority, folder)
        self._path = Path(folder)

    @_translated()
    def find(self, item: Item) -> Found:
        path = self._path / item.name
        if not os.path.lexists(path):
            return Found.NOTHING
        try:
            if not (path.is_file() and path.stat().st_size == item.bytes):
                return Found.OTHER
            with path.open("rb") as file:
                return item.compare(file.read)
        except PermissionError:
            return Found.HIDDEN

    @_translated()
    def put(self, item: Item, drafts: list[str]) -> bool:
        self._make_folder()
        for name in drafts:
            (self._path / name).unlink(missing_ok=True)
        draft = self._path / drafts[-1]
        try:
            with draft.open("xb") as file:
                file.writelines(item.blocks(_BLOCK))
            sync_to_disk(draft)
            is_new = _publish(draft, self._path / item.name)
        finally:
            draft.unlink(missing_ok=True)
        _sync_names(self._path)
        return is_new

    @_translated()
    def check(self) -> None:
        self._make_folder()
        tempfile.TemporaryFile(prefix=".", dir=self._path).close()

    def _make_folder(self) -> None:
        missing = [folder for folder in (self._path, *self._path.parents) if not folder.exists()]
        self._path.mkdir(parents=True, exist_ok=True)
        for folder in missing:
            _sync_names(folder.parent)


def _sync_names(folder: Path) -> None:
    with contextlib.suppress(PermissionError):  # A drop folder may let us write, and not open it for reading.
        sync_to_disk(folder)


def _publish(draft: Path, path: Path) -> bool:
    """Give the draft its name, or return False if that is taken. Unlike a rename, a link never replaces a file."""
    try:
        os.link(draft, path)
    except FileExistsError:
        return False
    except OSError as error:  # Some shares have no links.
        if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):
            raise
        if os.path.lexists(path):
            return False
        draft.rename(path)
    return True
