"""An export as a job: one file or many parts, written in one attempt or over several."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager, ExitStack
from dataclasses import replace
from typing import TYPE_CHECKING, BinaryIO

import msgspec

from exportjobs.errors import Canceled, Unavailable
from exportjobs.exports import formats
from exportjobs.exports.model.columns import SourceColumn
from exportjobs.exports.model.request import ExportRequest
from exportjobs.exports.model.rows import Rows
from exportjobs.exports.read.cursors import earlier
from exportjobs.exports.read.resume_key import CannotResume, ResumedRequest, Start
from exportjobs.exports.write.checkpoint import Checkpoints, OpenFile, Place, fingerprint
from exportjobs.exports.write.feed import Feed, weight
from exportjobs.exports.write.memory import memory_returned
from exportjobs.exports.write.parts import PartSize, part_name
from exportjobs.exports.write.pipeline import Plan, Progress
from exportjobs.results.base import KeptBytesGone
from exportjobs.results.output import Outputs
from exportjobs.tasks.context import Context

if TYPE_CHECKING:
    from exportjobs.exports.model.frames import Frame

Read = Callable[[ExportRequest, int | None], AbstractContextManager[Rows]]  # It takes a request and a limit.

SNAPSHOTS = (
    "The export was interrupted and went on from where it was, so it read more than one snapshot. Each key appears "
    "once, but rows that changed meanwhile may be from different moments."
)


@memory_returned()
def export(ctx: Context, plan: Plan, read: Read) -> None:
    """Write the job's files, going on from its checkpoint if that can be done."""
    outputs = ctx.take_outputs(parts=bool(plan.request.part_mb), resumable=bool(plan.resumes))
    checkpoints, warnings = Checkpoints(outputs, plan), dict(ctx.warnings)
    if place := checkpoints.load():
        try:
            ctx.warnings = place.warnings
            return _Export(ctx, plan, outputs, checkpoints, place).run(read)
        except (CannotResume, KeptBytesGone):
            ctx.warnings = warnings
    checkpoints.discard()
    return _Export(ctx, plan, outputs, checkpoints, Place(plan.stem)).run(read)


class _Export:
    def __init__(self, ctx: Context, plan: Plan, outputs: Outputs, checkpoints: Checkpoints, place: Place) -> None:
        self._ctx, self._plan, self._outputs, self._checkpoints, self._place = ctx, plan, outputs, checkpoints, place
        self._types = formats.Types.load(place.types) if place.types else formats.Types()
        self._can_pause = bool(plan.resumes) and formats.FORMATS[plan.request.format].pausable
        self._has_unsaved_rows = False
        self._interruption: BaseException | None = None  # It is raised once the place has been saved.

    def run(self, read: Read) -> None:
        ctx, place = self._ctx, self._place
        self._outputs.check()
        if place.file and place.file.is_whole:
            self._write_file((), Feed(ctx, iter(())))
        if not place.has_read_all:
            self._write_rows(read)
        # Parquet files have one schema, so those that were written before a column's type changed are written again.
        while drafts := [index for index, changes in enumerate(place.changes) if changes != self._types.changes]:
            self._rewrite(drafts[0] if place.rewriting is None else place.rewriting)
        ctx.progress(rows=place.rows)
        ctx.next_since = place.next_since or ctx.next_since
        if place.snapshots > 1:
            ctx.warnings.pop("several_snapshots", None)  # Streams may have given it already.
            ctx.warn("several_snapshots", SNAPSHOTS, place.snapshots)

    def _write_rows(self, read: Read) -> None:
        ctx, plan, place = self._ctx, self._plan, self._place
        request = plan.request
        if place.start:
            request = ResumedRequest(**msgspec.structs.asdict(request), start=place.start)
        with ExitStack() as source:
            with ctx.warnings_apart() as warnings:
                # A deploy may have lowered `max_rows` below the rows so far. One more row then fails the job.
                rows = source.enter_context(read(request, plan.limit and max(plan.limit - place.rows, 1)))
            if not place.snapshots:  # What the first attempt found as it began stands for the whole export.
                ctx.add_warnings(warnings.values())
                place.estimate, place.next_since = rows.estimate, ctx.next_since
            else:
                place.next_since = earlier(place.next_since, ctx.next_since)
            rows = Progress(ctx).track(plan, rows._replace(estimate=place.estimate), done=place.rows)
            if place.columns not in ("", columns := fingerprint(rows.columns)):
                raise CannotResume
            place.columns, place.snapshots = columns, place.snapshots + 1
            # The source is closed with its last row, so that it is not held while the file is synced or uploaded.
            feed = Feed(ctx, itertools.chain(rows.frames, iter(source.close, None)), looks_ahead=bool(plan.resumes))
            size = PartSize(plan, request.part_mb) if request.part_mb else None
            while not place.has_read_all:
                self._write_file(rows.columns, feed, size)
                if plan.resumes and not (self._can_pause or place.has_read_all):
                    self._save()

    def _rewrite(self, index: int) -> None:
        place = self._place
        place.rewriting = index

        def frames() -> Iterator["Frame"]:
            for frame in formats.frames_in(draft):
                self._ctx.check()
                yield frame
                place.offset = draft.tell()

        with self._outputs.read(self._outputs.files[index]) as draft:
            draft.seek(place.offset)
            self._write_file((), Feed(self._ctx, frames()))

    def _write_file(self, columns: Sequence[SourceColumn], feed: Feed, size: PartSize | None = None) -> None:
        """Write one file, or the rest of it, pausing to save whenever that is due."""
        plan, place, outputs = self._plan, self._place, self._outputs
        file = place.file = place.file or OpenFile()
        index = len(outputs.files) if place.rewriting is None else place.rewriting
        name = (
            part_name(plan, place.stem, index + 1) if plan.request.part_mb else replace(plan, stem=place.stem).file_name
        )
        with outputs.open(name, resume=self._can_pause) as out:
            while not file.is_whole:
                pause = formats.Pause(state=file.writer)
                target = replace(plan.target(out, self._ctx.warn), types=self._types, pause=pause)
                frames = self._frames(feed, file, size, out, pause)
                file.is_final = formats.write(plan.request.format, columns, frames, target)
                file.writer, file.is_whole = pause.state, not pause.wanted
                self._note_position(feed)
                # Once a checkpoint keeps the file, its end is saved too: a committed object cannot be written on.
                if pause.wanted or outputs.unfinished:
                    self._save()
                if self._interruption:
                    raise self._interruption
        if size:
            size.learn(file.weight, outputs.files[-1].bytes)
        outputs.put_last(index, file.rows)
        place.changes[index : index + 1] = [self._types.changes if file.is_final else -1]
        place.file, place.rewriting, place.offset = None, None, 0

    def _frames(
        self, feed: Feed, file: OpenFile, size: PartSize | None, out: BinaryIO, pause: formats.Pause
    ) -> Iterator["Frame"]:
        """Give frames until there are no more, the part is full, or it is time to save."""
        try:
            while (frame := feed.peek()) and (room := size.room(frame, file.weight, out.tell()) if size else math.inf):
                if self._can_pause and self._has_unsaved_rows and self._checkpoints.is_due():
                    pause.wanted = True
                    return
                frame = feed.take(room)
                file.rows += frame.height
                file.weight += weight(frame) if size else 0
                self._place.rows += frame.height if self._place.rewriting is None else 0
                self._has_unsaved_rows = True
                handed = [frame]
                del frame  # It may be very large, so the writer must be able to free it.
                yield handed.pop()
        except (Exception, Canceled) as error:
            will_run_again = isinstance(error, Unavailable) or self._ctx.canceled.is_set()
            if not (self._can_pause and self._has_unsaved_rows and will_run_again):
                raise
            self._interruption, pause.wanted = error, True

    def _note_position(self, feed: Feed) -> None:
        place = self._place
        if place.rewriting is None:
            upcoming = feed.peek()
            place.has_read_all = upcoming is None
            if self._plan.resumes and upcoming and upcoming.keys and feed.last_keys:
                place.start = Start.between(feed.last_keys, upcoming.keys)

    def _save(self) -> None:
        place = self._place
        place.types, place.warnings = self._types.dump(), self._ctx.warnings
        self._checkpoints.save(place)
        self._has_unsaved_rows = False
