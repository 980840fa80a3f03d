"""A bundle's file: a workbook with a sheet for each member, or a ZIP with a file for each and a manifest."""

import hashlib
import re
from collections.abc import Callable
from contextlib import closing
from datetime import datetime
from typing import BinaryIO, cast
from zoneinfo import ZoneInfo

from exportjobs import manifest
from exportjobs.exports import formats
from exportjobs.exports.formats.archive import Archive
from exportjobs.exports.formats.xlsx.workbook import Workbook
from exportjobs.exports.formats.xlsx.writer import Sheets
from exportjobs.exports.model.columns import unique_names
from exportjobs.exports.model.frames import Frame
from exportjobs.exports.model.rows import Rows
from exportjobs.exports.write.plan import Plan
from exportjobs.exports.write.single_file import write_file
from exportjobs.tasks.context import Context

MANIFEST = "manifest.json"
UNFIT_FOR_NAMES = re.compile(r'[\x00-\x1f\x7f/\\:*?"<>|]|^\.')


class WorkbookFile:
    def __init__(self, ctx: Context, plan: Plan, file: BinaryIO) -> None:
        self._ctx, self._file, self._book = ctx, file, Workbook(file.write)

    def add(self, plan: Plan, rows: Rows) -> None:
        with closing(self._book):
            sheets = Sheets(self._book, plan.target(self._file, self._ctx.warn), tuple(rows.columns))
            for frame in rows.frames:
                sheets.write(frame)
            sheets.finish()

    def finish(self) -> None:
        self._book.finish()


class ZipFile:
    def __init__(self, ctx: Context, plan: Plan, file: BinaryIO) -> None:
        self._ctx, self._name = ctx, plan.layout.title
        self._archive = Archive(file.write, datetime.now(ZoneInfo(plan.request.options.timezone)))
        self._stems: list[str] = []
        self._files: list[manifest.File] = []

    def add(self, plan: Plan, rows: Rows) -> None:
        dataset, heights = plan.layout.title, []

        def counted(frame: Frame) -> Frame:
            heights.append(frame.height)
            return frame

        # The names must stay apart, and inside their folder, on any system that unpacks them.
        self._stems.append(unique_names([*self._stems, UNFIT_FOR_NAMES.sub("_", dataset)], str.casefold)[-1])
        name = formats.file_name(self._stems[-1], plan.request.format, None)
        with closing(self._archive):
            self._archive.begin_entry(name)
            entry = _Entry(self._archive.write)
            target = plan.target(cast(BinaryIO, entry), self._ctx.warn)
            writer = write_file(plan.request.format, target, rows.columns, map(counted, rows.frames))
            self._archive.end_entry()
        sha256 = entry.digest.hexdigest()
        self._files.append(manifest.entry(name, sum(heights), entry.size, sha256, writer.describe(), dataset))

    def finish(self) -> None:
        ctx, name, files = self._ctx, self._name, tuple(self._files)
        whole = manifest.Manifest(job_id=ctx.job_id, task=name, bundle=name, created_at=ctx.now, files=files)
        self._archive.add(MANIFEST, manifest.encode(whole))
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
