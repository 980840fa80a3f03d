"""What a place for files must do. A passing fault of the place is raised as `Unavailable`."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO


class Upload(ABC):
    """A file on its way in. Nothing can be opened under its key until `commit` returns."""

    @abstractmethod
    def write(self, data: memoryview) -> None: ...

    @abstractmethod
    def commit(self) -> None:
        """Make the file whole and durable."""

    @abstractmethod
    def abort(self) -> None:
        """Remove what has been written. This never raises: the sweep takes what it misses."""


class Results(ABC):
    path: Path | None = None  # of a place that is a local folder

    @abstractmethod
    def create(self, key: str) -> Upload: ...

    @abstractmethod
    def open(self, key: str) -> BinaryIO:
        """Raises FileNotFoundError if there is no such file."""

    @abstractmethod
    def delete(self, keys: list[str]) -> None:
        """Remove those files, whole or unfinished, if they are there."""

    @abstractmethod
    def keys(self, prefix: str) -> Iterator[str]:
        """The keys that start with `prefix`, of whole and unfinished files."""

    @abstractmethod
    def check(self) -> None:
        """Raise `Unavailable` if files cannot be kept here now."""

    def direct_url(self, key: str, content_type: str, disposition: str) -> str | None:
        """A short-lived URL at which the place itself serves the file with those headers, if it can."""
        return None
