"""`exportjobs.write`: our formats, for code that builds a file of its own."""

import threading
from collections.abc import Mapping, Sequence
from typing import Any, BinaryIO, NamedTuple

from exportjobs.exports.datasets.rows import RowsDataset
from exportjobs.exports.model.declared import Column
from exportjobs.exports.write.polars_fork import require_working_polars
from exportjobs.exports.write.progress import Progress
from exportjobs.exports.write.single_file import write_file
from exportjobs.job import JobWarning
from exportjobs.tasks.context import Context


class WriteResult(NamedTuple):
    rows: int
    warnings: tuple[JobWarning, ...]


def write(
    file: BinaryIO,
    rows: Any,
    format: str = "csv",
    *,
    compression: str | None = None,
    columns: Sequence[str | Column] | None = None,
    types: Mapping[str, str] | None = None,
    options: Mapping[str, Any] | None = None,
    sheet: str = "Sheet1",
    ctx: Context | None = None,
) -> WriteResult:
    """Write anything that a `RowsDataset` may return to a binary file, which stays open and need not be seekable.

    With `ctx`, a cancel stops the writing, the warnings become the job's, and the job's time zone is the default.
    """
    require_working_polars()
    try:
        file.write(b"")
    except (AttributeError, TypeError):
        raise TypeError("write needs a file that is open for binary writing, such as open(path, 'wb')") from None
    dataset = RowsDataset(sheet, lambda ctx: rows, columns=columns, types=types)
    # The count is kept apart from the job's, since this file may be one of many.
    own = Context("", None, ctx.context if ctx else {}, ctx.canceled if ctx else threading.Event())
    plan = dataset.plan(own, dataset.validate({"format": format, "compression": compression, "options": options}, None))
    with dataset.read(own, plan.request, None) as read:
        tracked = Progress(own).track(plan, read)
        write_file(plan.request.format, plan.target(file, own.warn), tracked.columns, tracked.frames)
    if ctx:
        ctx.add_warnings(own.warnings.values())
    return WriteResult(own.rows or 0, tuple(own.warnings.values()))
