"""The files that an export writes for its job, and the checkpoint that is saved with them."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from typing import BinaryIO

from exportjobs.exports.formats import FORMATS, file_name
from exportjobs.exports.formats.base import Writer, open_writer
from exportjobs.exports.formats.schema import Types
from exportjobs.exports.model.columns import SourceColumn
from exportjobs.exports.model.rows import ReadKeys
from exportjobs.exports.write.checkpoint import Checkpoint, Checkpoints, OpenFile, Stage
from exportjobs.exports.write.keys_file import write_keys
from exportjobs.exports.write.parts import part_stem
from exportjobs.exports.write.plan import Plan
from exportjobs.results.output import Outputs
from exportjobs.tasks.context import Context


@dataclass
class FileInProgress:
    writer: Writer
    rows: int

    def checkpoint(self) -> OpenFile:
        return OpenFile(self.rows, self.writer.checkpoint())


class JobFiles:
    def __init__(
        self, ctx: Context, plan: Plan, outputs: Outputs, checkpoints: Checkpoints, checkpoint: Checkpoint
    ) -> None:
        self._ctx, self._plan, self._outputs, self._checkpoints = ctx, plan, outputs, checkpoints
        self.checkpoint = checkpoint
        self.types = Types.load(checkpoint.types) if checkpoint.types else Types()
        # A format that cannot continue a file, such as XLSX, is saved only between files.
        self.saves_within_files = bool(plan.query_fingerprint) and FORMATS[plan.request.format].resumable
        self._last_file_was_saved = False
        self._saved_rows = checkpoint.rows

    @property
    def has_unsaved_rows(self) -> bool:
        return self.checkpoint.rows > self._saved_rows

    @property
    def count(self) -> int:
        """How many files are finished."""
        return len(self._outputs.files)

    @contextmanager
    def open(self, index: int, columns: Sequence[SourceColumn], saved: OpenFile) -> Iterator[FileInProgress]:
        """Begin or continue a file. When the block ends, it is finished and takes that place among the job's files."""
        request, stem, outputs = self._plan.request, self.checkpoint.stem, self._outputs
        name = file_name(part_stem(stem, index + 1) if request.part_mb else stem, request.format, request.compression)
        with outputs.open(name, resume=self.saves_within_files) as out:
            target = replace(
                self._plan.target(out, self._ctx.warn),
                types=self.types,
                resumable=self.saves_within_files,
                rows_before=self.checkpoint.rows,
            )
            with open_writer(request.format, target, columns, saved.writer_state) as writer:
                file = FileInProgress(writer, saved.rows)
                yield file
            self._last_file_was_saved = outputs.unfinished is not None
        outputs.put_last(index, file.rows, content_type=self._plan.content_type)
        self.checkpoint.columns = writer.describe()
        self.checkpoint.type_versions[index : index + 1] = [None if writer.is_draft else self.types.changes]

    def add_keys(self, read_keys: ReadKeys) -> None:
        write_keys(self._ctx, self._plan, self._outputs, self.checkpoint.stem, read_keys)

    def read(self, index: int) -> BinaryIO:
        return self._outputs.read(self._outputs.files[index])

    def is_save_due(self) -> bool:
        return self.saves_within_files and self._checkpoints.is_due()

    def save(self, stage: Stage) -> None:
        checkpoint = self.checkpoint
        checkpoint.stage, checkpoint.types, checkpoint.warnings = stage, self.types.dump(), self._ctx.warnings
        self._checkpoints.save(checkpoint)
        self._saved_rows = checkpoint.rows

    def save_between_files(self, stage: Stage) -> None:
        """Save a checkpoint after a file is finished, in the two cases that need one.

        One is a format that can be saved only between parts. The other is a file that the last checkpoint has as
        unfinished: a finished file is never opened for writing again, so a later attempt would have to copy it.
        """
        has_no_other_saves = self._plan.query_fingerprint and self._plan.request.part_mb and not self.saves_within_files
        if self._last_file_was_saved or has_no_other_saves:
            self.save(stage)
