"""The file formats. Naming one, or checking its options, loads no polars; writing does."""

import importlib
import shutil
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, Any, BinaryIO, Protocol

from exportjobs.exports.model.columns import SourceColumn
from exportjobs.exports.model.layout import Layout
from exportjobs.exports.model.options import Options

if TYPE_CHECKING:
    import polars as pl

    from exportjobs.exports.model.frames import Frame

__all__ = ["COMPRESSIONS", "FORMATS", "Layout", "Options", "Pause", "Target", "Types", "Warn"]


class Warn(Protocol):
    def __call__(self, code: str, detail: str, count: int, /, *, quiet: bool = False) -> None: ...


@dataclass(frozen=True)
class Format:
    module: str  # The module that holds its `write` function.
    extension: str
    compressible: bool
    typed: bool = False  # A column has one type in the whole file, so a late value can make a rewrite necessary.
    pausable: bool = True  # Its writer heeds `Target.pause`.


FORMATS = {
    "csv": Format("csv", "csv", compressible=True),
    "jsonl": Format("jsonl", "jsonl", compressible=True),
    "parquet": Format("parquet.writer", "parquet", compressible=False, typed=True),
    "xlsx": Format("xlsx.writer", "xlsx", compressible=False, pausable=False),
}
COMPRESSIONS = {"gzip": "gz", "zstd": "zst"}


@dataclass
class Types:
    """The Parquet types that hold every value so far, by column name. Files that must agree share one of these."""

    schema: dict[str, "pl.DataType"] = field(default_factory=dict)
    filled: set[str] = field(default_factory=set)  # The other columns have had only nulls, and may take any type.
    digits: dict[str, tuple[int, int]] = field(default_factory=dict)  # What a decimal needs before and after its point.
    widened: dict[str, bool] = field(default_factory=dict)  # The columns made text, and whether that was reported.
    changes: int = 0  # A file that was finished before this last grew must be written again.

    def dump(self) -> Any:
        """The same as plain values and bytes. An empty table carries the schema."""
        import polars as pl

        schema = pl.DataFrame(schema=self.schema).write_ipc(None).getvalue() if self.schema else b""
        return [schema, sorted(self.filled), self.digits, self.widened, self.changes]

    @classmethod
    def load(cls, dumped: Any) -> "Types":
        import polars as pl

        schema, filled, digits, widened, changes = dumped
        return cls(dict(pl.read_ipc(schema).schema) if schema else {}, set(filled), digits, widened, changes)


@dataclass
class Pause:
    """Lets several calls of `write`, in any processes, make one file. Each call but the last leaves it unfinished."""

    wanted: bool = False  # Set this before the frames end, if more will follow in another call.
    state: Any = None  # What the next call needs, as plain values and bytes. It is None while the file is empty.


@dataclass(frozen=True)
class Target:
    """What a format's writer is given beside the rows."""

    file: BinaryIO
    compression: str | None
    options: Options
    warn: Warn
    layout: Layout = field(default_factory=Layout)
    types: Types = field(default_factory=Types)
    pause: Pause = field(default_factory=Pause)


def file_name(stem: str, format: str, compression: str | None) -> str:
    name = f"{stem}.{FORMATS[format].extension}"
    return f"{name}.{COMPRESSIONS[compression]}" if compression else name


def write(format: str, columns: Sequence[SourceColumn], frames: Iterator["Frame"], target: Target) -> bool:
    """Write a file, which need not be seekable. `frames` is drawn on this thread, and its errors pass through.

    Return whether the file is final. It is only a draft if a Parquet column changed its type after some of it was
    written. Then write `frames_in(draft)` to a new file, with the same `types`.
    """
    writer: Callable[..., bool] = importlib.import_module(f"{__name__}.{FORMATS[format].module}").write
    return writer(tuple(columns), frames, target)


def frames_in(draft: BinaryIO) -> Iterator["Frame"]:
    """The rows of a Parquet file of ours, from its start or from where an earlier reading of them stood."""
    from exportjobs.exports.formats.parquet import writer

    return writer.frames_in(draft)


def write_final(format: str, columns: Sequence[SourceColumn], frames: Iterator["Frame"], target: Target) -> None:
    """Write to a file that cannot be read back or replaced. Parquet's drafts go to temporary files."""
    if not FORMATS[format].typed:
        write(format, columns, frames, target)
        return
    with ExitStack() as stack:
        draft = stack.enter_context(tempfile.TemporaryFile())
        is_final = write(format, columns, frames, replace(target, file=draft))
        while not is_final:
            with draft as old:
                old.seek(0)
                draft = stack.enter_context(tempfile.TemporaryFile())
                is_final = write(format, columns, frames_in(old), replace(target, file=draft))
        draft.seek(0)
        shutil.copyfileobj(draft, target.file, 1 << 20)
