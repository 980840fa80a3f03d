"""A bundle's file: a workbook with a sheet for each member, or a ZIP with a file for each and a manifest."""

import hashlib
import re
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any, BinaryIO, cast
from zoneinfo import ZoneInfo

import msgspec

from exportjobs.exports import formats
from exportjobs.exports.formats.archive import Archive
from exportjobs.exports.formats.xlsx.workbook import Workbook
from exportjobs.exports.formats.xlsx.writer import add_sheets
from exportjobs.exports.model.columns import unique_names
from exportjobs.exports.model.frames import Frame
from exportjobs.exports.model.rows import Rows
from exportjobs.exports.write import pipeline
from exportjobs.exports.write.pipeline import Plan
from exportjobs.tasks.context import Context

MANIFEST = "manifest.json"
UNFIT_FOR_NAMES = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]|^\.')


class WorkbookFile:
    def __init__(self, ctx: Context, plan: Plan, file: BinaryIO) -> None:
        self._ctx, self._file, self._book = ctx, file, Workbook(file.write)

    def add(self, plan: Plan, rows: Rows) -> None:
        add_sheets(self._book, tuple(rows.columns), rows.frames, plan.target(self._file, self._ctx.warn))

    def finish(self) -> None:
        self._book.finish()


class ZipFile:
    def __init__(self, ctx: Context, plan: Plan, file: BinaryIO) -> None:
        now = datetime.now(UTC).replace(microsecond=0)
        self._ctx = ctx
        self._archive = Archive(file.write, now.astimezone(ZoneInfo(plan.request.options.timezone)))
        self._stems: list[str] = []
        self._files: list[dict[str, Any]] = []
        self._manifest = {"bundle": plan.layout.title, "created_at": now, "files": self._files}

    def add(self, plan: Plan, rows: Rows) -> None:
        dataset, heights = plan.layout.title, []

        def counted(frame: Frame) -> Frame:
            heights.append(frame.height)
            return frame

        # The names must stay apart, and inside their folder, on any system that unpacks them.
        self._stems.append(unique_names([*self._stems, UNFIT_FOR_NAMES.sub("_", dataset)], str.casefold)[-1])
        name = formats.file_name(self._stems[-1], plan.request.format, None)
        with self._archive.entry(name) as write:
            entry = _Entry(write)
            pipeline.write(plan, rows._replace(frames=map(counted, rows.frames)), cast(BinaryIO, entry), self._ctx.warn)
        self._files.append(
            {
                "name": name,
                "dataset": dataset,
                "columns": [column.name for column in rows.columns],
                "rows": sum(heights),
                "bytes": entry.size,
                "sha256": entry.digest.hexdigest(),
            }
        )

    def finish(self) -> None:
        with self._archive.entry(MANIFEST) as write:
            write(msgspec.json.format(msgspec.json.encode(self._manifest)) + b"\n")
        self._archive.finish()


class _Entry:
    """A file in the archive, which counts and hashes what is written to it."""

    def __init__(self, write: Callable[[bytes], object]) -> None:
        self._write, self.size, self.digest = write, 0, hashlib.sha256()

    def write(self, data: bytes) -> int:
        self._write(data)
        self.digest.update(data)
        self.size += len(data)
        return len(data)
