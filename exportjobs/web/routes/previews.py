"""The preview route. Rows are read on a thread of their own, so that the request can give up on them in time."""

import contextlib
import importlib
import logging
import math
import secrets
import threading
import time
from collections.abc import Iterator
from concurrent.futures import Future, wait
from typing import Any

import msgspec

from exportjobs import hosts
from exportjobs.errors import ExportJobsError, InvalidRequest, JobError, Unavailable
from exportjobs.exports import Dataset
from exportjobs.exports.datasets.preview import Table, first_rows
from exportjobs.exports.write.polars_fork import require_working_polars
from exportjobs.manager import Manager
from exportjobs.store.claim import running_by
from exportjobs.tasks.context import Context
from exportjobs.web.call import Call
from exportjobs.web.preview_readers import Reader, busy
from exportjobs.web.replies import Reply
from exportjobs.web.routes.submits import read_export
from exportjobs.web.slots import slot_count, wait_slot

TIMEOUT = 5.0
ONE_THREAD_TIMEOUT = 2.0

log = logging.getLogger("exportjobs")

_rested_at = 0.0  # A one-thread server rests after a preview for as long as it took. This is when the rest ends.


class Preview(msgspec.Struct):
    """A table for the dataset, or for each member of a bundle."""

    tables: list[Table]


class PreviewTimeout(ExportJobsError):
    status, code = 504, "preview_timeout"


class _PreviewContext(Context):
    def save_checkpoint(self, value: Any) -> None:
        self.checkpoint = value  # A preview has no next attempt to keep it for.


def preview_export(call: Call) -> Reply:
    """Show the first rows of an export. It takes the same request, needs the same rights, and makes no job."""
    dataset, body, _ = read_export(call)
    caller = call.caller
    # A job's request and context reach it through the store as JSON, and a dataset may count on that.
    validated = call.jobs.registry.validate(dataset, body, caller.owner, caller.context)
    request, context = msgspec.json.decode(msgspec.json.encode([validated, caller.context]))
    if not dataset.has_preview:
        cure = "if reading its rows has no effect, give it preview=True"
        raise InvalidRequest(f"dataset {dataset.name!r} has no preview; {cure}")
    call.jobs.audit("preview", None, task=dataset.name, owner=caller.owner, request=request)
    require_working_polars()
    importlib.import_module("polars")  # The first import is slow, and should not use up the preview's time.
    ctx = _PreviewContext(f"preview_{secrets.token_hex(16)}", caller.owner, context, threading.Event())
    with _time_allowed(call) as seconds:
        reader = Reader(dataset.name, caller.owner, dataset.lane)
        tables = _start_reader(reader, call.jobs, dataset, ctx, request)
        if not wait([tables], seconds).done:
            reader.give_up()
            ctx.stop()
            raise PreviewTimeout(f"the first rows did not come within {seconds:g} seconds; the export may still work")
    if error := tables.exception():
        raise _for_caller(error, caller.admin)
    return Reply(Preview(tables.result()))


@contextlib.contextmanager
def _time_allowed(call: Call) -> Iterator[float]:
    """Yield a preview's time limit. Previews may use half of the threads, or half of a single thread's time."""
    global _rested_at
    if slot_count(call):
        with wait_slot(call) as granted:
            if not granted:
                raise busy()
            yield min(TIMEOUT, hosts.current().longest_wait)
        return
    started = time.monotonic()
    if _rested_at - started > ONE_THREAD_TIMEOUT / 2:  # A few quick previews may follow each other at once.
        raise busy()
    try:
        yield ONE_THREAD_TIMEOUT
    finally:
        _rested_at = max(_rested_at, started) + 2 * (time.monotonic() - started)


def _start_reader(
    reader: Reader, jobs: Manager, dataset: Dataset, ctx: Context, request: dict[str, Any]
) -> Future[list[Table]]:
    tables: Future[list[Table]] = Future()

    def read() -> None:
        try:
            try:
                with jobs.registry.surround(ctx):
                    result = first_rows(dataset, ctx, request)
            finally:
                reader.leave()
            tables.set_result(result)
        except BaseException as error:
            if not ctx.canceled.is_set() and not isinstance(error, InvalidRequest):
                log.warning("a preview of %r failed", dataset.name, exc_info=error)
            tables.set_exception(error)

    lane = dataset.lane
    reader.take_place(jobs.settings.lanes[lane] - running_by(jobs.store, "lane").get(lane, 0) if lane else math.inf)
    try:
        threading.Thread(target=read, name="exportjobs-preview", daemon=True).start()
    except RuntimeError:
        reader.leave()
        raise
    return tables


def _for_caller(error: BaseException, admin: bool) -> ExportJobsError:
    """The caller is told what a failed job would tell them. An admin gets the database's own words too."""
    if not isinstance(error, JobError | InvalidRequest | Unavailable):
        return JobError("the preview failed with an unexpected error; the service's log has it", code="internal_error")
    if isinstance(error, JobError) and error.code == InvalidRequest.code:
        return InvalidRequest(str(error))
    if admin and error.__cause__:
        # This is a copy, since other callers may be given `error` too.
        detailed = ExportJobsError(f"{error}\n{str(error.__cause__).strip()}")
        detailed.status, detailed.code, detailed.retry_after = error.status, error.code, error.retry_after
        return detailed
    return error
