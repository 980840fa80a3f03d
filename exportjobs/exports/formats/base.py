"""What every format provides: a writer that is handed frames, one after another."""

import pkgutil
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol

from exportjobs.exports.formats import FORMATS
from exportjobs.exports.formats.schema import Types
from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.layout import Layout
from exportjobs.exports.model.options import Options
from exportjobs.job import JobColumn

if TYPE_CHECKING:
    from exportjobs.exports.model.frames import Frame


class Warn(Protocol):
    def __call__(self, code: str, detail: str, count: int, /, *, quiet: bool = False) -> None: ...


@dataclass(frozen=True)
class Target:
    """The file to write, which need not be seekable, and how to write it."""

    file: BinaryIO
    compression: str | None
    options: Options
    warn: Warn
    layout: Layout = field(default_factory=Layout)
    types: Types = field(default_factory=Types)
    resumable: bool = False  # Whether `Writer.checkpoint` may be called.
    rows_before: int = 0  # The rows that other writers of this export wrote, so that an error can name its row.


class Writer(ABC):
    """Writes one file. With the `state` that an earlier writer's `checkpoint` gave, it continues that writer's file."""

    def __init__(self, target: Target, columns: tuple[SourceColumn, ...], state: Any = None) -> None:
        self.target = target
        # The caller sets these to each frame's columns, since a column of Python rows can change its type.
        self.columns = columns

    def begin(self) -> None:  # noqa: B027
        """Write what comes before the rows. This is not called for a file that is being continued."""

    @abstractmethod
    def write(self, frame: "Frame") -> None: ...

    @abstractmethod
    def finish(self) -> None:
        """Write what comes after the rows."""

    @abstractmethod
    def close(self) -> None:
        """Stop the writer's threads, whether or not the file was finished."""

    @abstractmethod
    def size(self) -> int:
        """Write out all that is held back, and return about how many bytes the file would have if it ended here."""

    @abstractmethod
    def most_bytes(self, frame: "Frame") -> float:
        """A cheap upper bound on the bytes that a frame would add to the file."""

    def describe(self) -> tuple[JobColumn, ...]:
        """Return the names and types that the finished file's columns have."""
        return job_columns(self.columns)

    def checkpoint(self) -> Any:
        """Write out all that is held back, and return what a later writer needs, as plain values that are not None."""
        raise NotImplementedError

    @property
    def is_draft(self) -> bool:
        """Whether a column of the finished file changed its type midway, so that only `frames_in` can read it."""
        return False

    @staticmethod
    def frames_in(file: BinaryIO) -> Iterator["Frame"]:
        """Read back a typed format's file, from its start or from a position that `tell` gave between two frames."""
        raise NotImplementedError


def job_columns(columns: Iterable[SourceColumn]) -> tuple[JobColumn, ...]:
    return tuple(JobColumn(column.name, _type_name(column)) for column in columns)


def _type_name(column: SourceColumn) -> str:
    is_sized = column.kind is Kind.DECIMAL and column.precision and column.scale is not None
    return f"decimal({column.precision},{column.scale})" if is_sized else str(column.kind)


def writer_class(format: str) -> type[Writer]:
    found: type[Writer] = pkgutil.resolve_name(f"{__package__}.{FORMATS[format].writer}")
    return found


@contextmanager
def open_writer(format: str, target: Target, columns: Sequence[SourceColumn], state: Any = None) -> Iterator[Writer]:
    """The file is finished when the block ends, unless it ends with an error."""
    with closing(writer_class(format)(target, tuple(columns), state)) as writer:
        if state is None:
            writer.begin()
        yield writer
        writer.finish()
