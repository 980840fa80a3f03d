"""What a folder or bucket of results must do. It raises `Outage` while it is away, or else `Unavailable`."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Callable, Container, Iterator
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from exportjobs.errors import Unavailable
from exportjobs.results.retry import NO_RETRY, Retry

MORE_FILES = "-files"


class Bookmark(NamedTuple):
    """What a later attempt needs in order to go on with an unfinished file."""

    keys: list[str]  # The objects that must be kept for it.
    state: Any  # JSON, for `Results.reopen`.


# Calling a fence proves that the attempt still has its job, and raises if it has not. It does so by saving the last
# checkpoint again, with a newer bookmark if one is given.
Fence = Callable[[Bookmark | None], None]


class KeptBytesGone(Unavailable):
    def __init__(self) -> None:
        super().__init__("what an earlier attempt wrote is no longer in the results, or cannot be continued")


def file_key(attempt: str, number: int) -> str:
    """Return the key of an attempt's file. Those after the first have a folder, so that they are found cheaply."""
    return attempt if number == 1 else f"{attempt}{MORE_FILES}/{number}"


class Upload(ABC):
    """A file that is being stored. It can be opened under `key` once `commit` has returned."""

    def __init__(self, results: "Results", key: str) -> None:
        self.key, self._results = key, results
        self.created: list[str] = []  # The keys of the objects that it has made so far, whole or not.

    @abstractmethod
    def write(self, data: memoryview) -> None: ...

    @abstractmethod
    def keep(self) -> Bookmark:
        """Make the bytes so far durable."""

    @abstractmethod
    def commit(self) -> None:
        """Make the file whole and durable."""

    @abstractmethod
    def close(self) -> None:
        """Stop writing, and remove nothing. This never raises."""

    def abort(self, spare: Container[str] = ()) -> None:
        """Stop, and remove the objects that it has made, except those in `spare`.

        This never raises, since the janitor removes whatever is left.
        """
        self.close()
        with contextlib.suppress(Unavailable):
            self._results.delete([key for key in self.created if key not in spare])


def copy_start(source: BinaryIO, size: int, upload: Upload) -> None:
    while size:
        if not (block := source.read(min(size, 1 << 20))):
            raise KeptBytesGone
        upload.write(memoryview(block))
        size -= len(block)


class Results(ABC):
    path: Path | None = None  # Only a local folder has one.

    @abstractmethod
    def create(self, key: str, fence: Fence, retry: Retry = NO_RETRY) -> Upload:
        """Begin a file. Each step that can meet an outage goes through `retry`, here and in `open`."""

    @abstractmethod
    def reopen(self, key: str, fence: Fence, state: Any, size: int) -> Upload:
        """Go on from a bookmark that was made after `size` bytes, or raise `KeptBytesGone`.

        Nothing that the earlier attempt still does may change the result. The file stays under its earlier key
        where that is safe, and is otherwise copied to `key`.
        """

    @abstractmethod
    def open(self, key: str, retry: Retry = NO_RETRY) -> BinaryIO:
        """Raises FileNotFoundError if there is no such file."""

    @abstractmethod
    def delete(self, keys: list[str]) -> None:
        """Remove those files, whole or unfinished, if they are there."""

    @abstractmethod
    def keys(self, attempt: str) -> Iterator[str]:
        """Yield the keys of that attempt's whole and unfinished files, without listing any other files."""

    @abstractmethod
    def check(self) -> None:
        """Raise `Unavailable` if files cannot be kept here now."""

    def direct_url(self, key: str, content_type: str, disposition: str) -> str | None:
        """Return a short-lived URL at which the bucket itself serves the file, or None for a folder."""
        return None

    def etag(self, key: str) -> str | None:
        """Return the ETag with which the bucket itself serves the file, or None for a folder."""
        return None
