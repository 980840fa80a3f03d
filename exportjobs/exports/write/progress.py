"""Counting an export's rows as they are read: for its progress, for `max_rows`, and to notice a cancel."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

from exportjobs.errors import JobError
from exportjobs.exports.model.rows import Rows
from exportjobs.exports.write.plan import Plan
from exportjobs.tasks.context import Context

if TYPE_CHECKING:
    from exportjobs.exports.model.frames import Frame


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
