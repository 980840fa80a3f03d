"""An export's plan: its file, its limit and its declared types."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, BinaryIO

from exportjobs.exports import formats
from exportjobs.exports.formats.base import Target, Warn
from exportjobs.exports.model.columns import SourceColumn
from exportjobs.exports.model.layout import Layout
from exportjobs.exports.model.request import ExportRequest
from exportjobs.exports.model.rows import Rows

if TYPE_CHECKING:
    pass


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
