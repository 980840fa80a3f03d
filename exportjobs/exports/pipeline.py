"""The one pipeline: any dataset's frames, counted on their way into any format."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple

from exportjobs.errors import JobError
from exportjobs.exports import formats
from exportjobs.exports.columns import Column
from exportjobs.exports.request import ExportRequest
from exportjobs.tasks.context import Context

if TYPE_CHECKING:
    from exportjobs.exports.frames import Frame


class Rows(NamedTuple):
    columns: Sequence[Column]
    frames: Iterator["Frame"]
    estimate: int | None


def export(
    ctx: Context,
    name: str,
    request: ExportRequest,
    max_rows: int | None,
    read: Callable[[], AbstractContextManager[Rows]],
) -> None:
    """Write the job's file. If the format finds that a column must be text after all, read and write again."""
    format, compression = request.format, request.compression
    as_text: frozenset[str] = frozenset()
    while True:
        try:
            with ctx.output(formats.file_name(name, format, compression)) as file, read() as rows:
                frames = _counted(ctx, rows, request.rows, max_rows)
                formats.write(format, compression, rows.columns, frames, file, request.options, ctx.warn, as_text)
            return
        except formats.Widen as widen:
            as_text |= widen.columns


def _counted(ctx: Context, rows: Rows, limit: int | None, max_rows: int | None) -> Iterator["Frame"]:
    done = 0
    ctx.progress(rows=0)
    for frame in rows.frames:
        ctx.check()
        done += frame.values.height
        if max_rows and done > max_rows:
            message = f"the result has more than the dataset's limit of {max_rows} rows; narrow it, or set rows"
            raise JobError(message, code="too_many_rows")
        ctx.warn("invalid_utf8", r"Bytes of text that are not UTF-8 were spelled out, as in caf\xe9.", frame.bad_bytes)
        yield frame
        # An estimate that the count has passed was wrong, and says nothing more.
        total = min((guess for guess in (rows.estimate, limit) if guess and guess >= done), default=None)
        ctx.progress(total and 100 * done / total, rows=done)
