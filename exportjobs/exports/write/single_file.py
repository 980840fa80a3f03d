"""Writing rows to a file that is no job's result, and so cannot be read back or replaced: a pipe, or a ZIP's entry."""

import shutil
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING

from exportjobs.exports.formats import FORMATS
from exportjobs.exports.formats.base import Target, Writer, open_writer
from exportjobs.exports.model.columns import SourceColumn

if TYPE_CHECKING:
    from exportjobs.exports.model.frames import Frame


def write_file(format: str, target: Target, columns: Sequence[SourceColumn], frames: Iterator["Frame"]) -> Writer:
    """Write one whole file, and return its finished writer. A typed format's drafts go to temporary files."""
    if not FORMATS[format].typed:
        return _write(format, target, columns, frames)
    with ExitStack() as stack:
        file = stack.enter_context(tempfile.TemporaryFile())
        writer = _write(format, replace(target, file=file), columns, frames)
        while writer.is_draft:
            with file as draft:
                draft.seek(0)
                file = stack.enter_context(tempfile.TemporaryFile())
                writer = _write(format, replace(target, file=file), columns, writer.frames_in(draft))
        file.seek(0)
        shutil.copyfileobj(file, target.file, 1 << 20)
    return writer


def _write(format: str, target: Target, columns: Sequence[SourceColumn], frames: Iterator["Frame"]) -> Writer:
    with open_writer(format, target, columns) as writer:
        for frame in frames:
            writer.columns = frame.columns
            writer.write(frame)
            del frame  # It may be very large, and should be freed before the next is read.
    return writer
