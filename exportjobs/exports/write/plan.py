"""An export's plan, and the steps that its rows pass before they are written: counting, limits and declared types."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, BinaryIO

from exportjobs.errors import JobError
from exportjobs.exports import formats
from exportjobs.exports.formats.base import Target, Warn
from exportjobs.exports.model.columns import SourceColumn
from exportjobs.exports.model.layout import Layout
from exportjobs.exports.model.request import ExportRequest
from exportjobs.exports.model.rows import Rows
from exportjobs.tasks.context import Context

if TYPE_CHECKING:
    from exportjobs.exports.model.frames import Frame


@dataclass(frozen=True)
class Plan:
    """What an export will write. It is settled before any source or file is opened."""

    stem: str  # The file's name, without its extension.
    request: ExportRequest
    max_rows: int | None = None
    layout: Layout = field(default_factory=Layout)
    types: Mapping[str, SourceColumn] = field(default_factory=dict)  # The columns whose types are declared, by name.
    # This describes the query, and is set only with `resume_by`. A checkpoint is used only while it stays the same.
    query_fingerprint: str | None = None

    @property
    def file_name(self) -> str:
        return formats.file_name(self.stem, self.request.format, self.request.compression)

    @property
    def content_type(self) -> str | None:
        """None for a compressed file, whose extension says what it is."""
        if self.request.compression:
            return None
        media_type = formats.FORMATS[self.request.format].media_type
        return f"{media_type}; charset={self.request.options.charset}" if self.request.format == "csv" else media_type

    @property
    def limit(self) -> int | None:
        """The most rows to read. One more than `max_rows` tells a result that is too large from one that just fits."""
        return self.request.rows or (self.max_rows and self.max_rows + 1)

    def typed(self, rows: "Rows", done: int = 0) -> "Rows":
        """Return the same rows, with the declared types. `done` counts the export's rows before these."""
        if not self.types:
            return rows
        from exportjobs.exports.model.casts import cast_frames  # This loads polars.

        columns = [self.types.get(column.name, column) for column in rows.columns]
        return rows._replace(
            columns=columns, frames=cast_frames(rows.frames, self.types, self.request.options.timezone, done + 1)
        )

    def target(self, file: BinaryIO, warn: Warn) -> Target:
        return Target(file, self.request.compression, self.request.options, warn, self.layout)


class Progress:
    """Reports a job's progress over one read, or over several that follow each other."""

    def __init__(self, ctx: Context) -> None:
        self._ctx = ctx
        self._rows, self._percent = 0, 0.0  # These count only the reads that have ended.

    def track(self, plan: Plan, rows: Rows, share: float = 1, done: int = 0) -> Rows:
        """Return the rows with their declared types. Using them reports progress, and checks `max_rows` and for a
        cancel.

        `share` is their part of the whole job, from 0 to 1. `done` counts the rows that earlier attempts have written.
        """
        return plan.typed(rows._replace(frames=self._frames(plan, rows, share, done)), done)

    def _frames(self, plan: Plan, rows: Rows, share: float, done: int) -> Iterator["Frame"]:
        ctx = self._ctx
        ctx.progress(rows=self._rows + done)
        for frame in rows.frames:
            ctx.check()
            done += frame.height
            if plan.max_rows and done > plan.max_rows:
                message = f"the result has more than the dataset's limit of {plan.max_rows} rows"
                raise JobError(f"{message}; narrow it, or set rows", code="too_many_rows")
            detail = r"Bytes of text that are not UTF-8 were spelled out, as in caf\xe9."
            ctx.warn("invalid_utf8", detail, frame.bad_bytes)
            handed = [frame]
            del frame  # It may be very large, so the writer must be able to free it.
            yield handed.pop()
            # An estimate below the count so far was wrong, and is ignored.
            total = min((n for n in (rows.estimate, plan.request.rows) if n and n >= done), default=None)
            ctx.progress(total and self._percent + 100 * share * done / total, rows=self._rows + done)
        self._rows += done
        self._percent += 100 * share
