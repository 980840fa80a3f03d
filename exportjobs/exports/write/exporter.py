"""An export as a job: the loop that writes its rows to one file or to many parts, in one attempt or over several."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack

from msgspec.structs import replace

from exportjobs.errors import Canceled, Unavailable
from exportjobs.exports.model.columns import SourceColumn
from exportjobs.exports.model.rows import Rows
from exportjobs.exports.read.cursors import earlier
from exportjobs.exports.read.resume_key import CannotResume, Start
from exportjobs.exports.write.checkpoint import AllRead, Checkpoint, Checkpoints, OpenFile, Origin, Reading, fingerprint
from exportjobs.exports.write.frame_reader import FrameReader
from exportjobs.exports.write.job_files import JobFiles
from exportjobs.exports.write.memory import memory_returned
from exportjobs.exports.write.parts import PartLimit
from exportjobs.exports.write.plan import Plan
from exportjobs.exports.write.progress import Progress
from exportjobs.exports.write.second_pass import rewrite_drafts
from exportjobs.results.base import KeptBytesGone
from exportjobs.tasks.context import Context

# This opens the rows of an export. It takes the most rows to read, and the key at which to start.
Read = Callable[[int | None, Start | None], AbstractContextManager[Rows]]

SEVERAL_SNAPSHOTS = (
    "The export was interrupted and went on from where it was, so it read more than one snapshot. Each key appears "
    "once, but rows that changed meanwhile may be from different moments."
)
STARTED_AGAIN = "The export was interrupted, and started again from its first row because {}."


@memory_returned()
def export(ctx: Context, plan: Plan, read: Read) -> None:
    """Write the job's files, going on from its checkpoint if that can be trusted."""
    outputs = ctx.take_outputs(parts=bool(plan.request.part_mb), resumable=bool(plan.query_fingerprint))
    checkpoints, earlier_warnings = Checkpoints(outputs, plan), dict(ctx.warnings)
    # This reason stands if there is a checkpoint that `load` refuses.
    reason = "its dataset, or the version of the service, had changed"
    if checkpoint := checkpoints.load():
        try:
            outputs.check()
            ctx.warnings = checkpoint.warnings
            return _run(ctx, plan, read, JobFiles(ctx, plan, outputs, checkpoints, checkpoint))
        except CannotResume:
            reason = "its source had changed"
        except KeptBytesGone:
            reason = "some of what it had written was gone from the results"
        ctx.warnings = earlier_warnings
    if checkpoints.discard():
        ctx.warn("started_again", STARTED_AGAIN.format(reason), quiet=True)
    outputs.check()
    return _run(ctx, plan, read, JobFiles(ctx, plan, outputs, checkpoints, Checkpoint(plan.stem)))


def _run(ctx: Context, plan: Plan, read: Read, files: JobFiles) -> None:
    """Do what is left after the checkpoint: write the rows, rewrite any Parquet drafts, and report on the result."""
    checkpoint = files.checkpoint
    if isinstance(checkpoint.stage, Reading):
        _write_rows(ctx, plan, read, files, checkpoint.stage)
    rewrite_drafts(ctx, files)
    assert checkpoint.origin
    ctx.progress(rows=checkpoint.rows)
    ctx.columns = checkpoint.columns
    ctx.next_since = checkpoint.origin.next_since or ctx.next_since
    if checkpoint.origin.snapshots > 1:
        ctx.warnings.pop("several_snapshots", None)  # A read over several connections may have warned of this already.
        ctx.warn("several_snapshots", SEVERAL_SNAPSHOTS, checkpoint.origin.snapshots)


def _write_rows(ctx: Context, plan: Plan, read: Read, files: JobFiles, stage: Reading) -> None:
    """Read the source from where `stage` says, and fill one file after another."""
    checkpoint = files.checkpoint
    with ExitStack() as source:
        with ctx.warnings_apart() as warnings:
            # A deploy may have lowered `max_rows` below the rows so far. One more row then fails the job.
            rows = source.enter_context(read(plan.limit and max(plan.limit - checkpoint.rows, 1), stage.start))
        if not checkpoint.origin:  # Warnings from opening the source are added once, by the first attempt.
            ctx.add_warnings(warnings.values())
        checkpoint.origin = _merged_origin(checkpoint.origin, plan.typed(rows), ctx.next_since)
        rows = Progress(ctx).track(plan, rows._replace(estimate=checkpoint.origin.estimate), done=checkpoint.rows)
        # The source is closed after its last row, so that it is not held while the file is synced or uploaded.
        # `iter(source.close, None)` does that, and yields nothing. With `with_keys`, it stays open for the keys.
        frames = rows.frames if rows.present_keys else itertools.chain(rows.frames, iter(source.close, None))
        reader = FrameReader(ctx, frames, looks_ahead=bool(plan.query_fingerprint), start=stage.start)
        _fill_file(ctx, plan, files, rows.columns, reader, stage.file)
        while not reader.is_used_up:
            files.save_between_files(Reading(reader.start()))
            _fill_file(ctx, plan, files, rows.columns, reader, OpenFile())
        if rows.present_keys:
            files.add_keys(rows.present_keys)
    files.save_between_files(AllRead())


def _fill_file(
    ctx: Context, plan: Plan, files: JobFiles, columns: Sequence[SourceColumn], reader: FrameReader, saved: OpenFile
) -> None:
    """Write rows to one file until there are no more, or until it is a full part.

    `saved` is what an earlier attempt wrote of this file.
    """
    with files.open(files.count, columns, saved) as file:
        part = PartLimit(file.writer, plan.request.part_mb, bool(file.rows)) if plan.request.part_mb else None
        while True:
            try:
                if not reader.has_more():
                    break
            except (Exception, Canceled) as error:
                # If the source went away or the job was stopped, save the rows so far for the next attempt.
                will_run_again = isinstance(error, Unavailable) or ctx.canceled.is_set()
                if will_run_again and files.saves_within_files and files.has_unsaved_rows:
                    files.save(Reading(reader.start(), file.checkpoint()))
                raise
            if not (count := part.admit(reader.next_frame) if part else reader.next_frame.height):
                break
            # A column of Python rows can change its type from one frame to the next.
            file.writer.columns = reader.next_frame.columns
            file.writer.write(reader.take(count))
            file.rows += count
            files.checkpoint.rows += count
            if files.is_save_due() and not reader.is_used_up:
                files.save(Reading(reader.start(), file.checkpoint()))


def _merged_origin(earlier_attempts: Origin | None, rows: Rows, next_since: str | None) -> Origin:
    """Add what this attempt has found to what earlier ones did, or raise `CannotResume` if it is another source."""
    found = Origin(fingerprint(rows.source_identity, rows.columns), rows.estimate, next_since)
    if not (before := earlier_attempts):
        return found
    if before.fingerprint != found.fingerprint:
        raise CannotResume
    return replace(before, next_since=earlier(before.next_since, next_since), snapshots=before.snapshots + 1)
