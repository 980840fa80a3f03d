"""Reading a dataset's file with no job store, since hundreds of exports are made."""

import io
import json
import threading
from contextlib import contextmanager
from unittest import mock

from exportjobs import Context, RowsDataset
from exportjobs.exports.write.single_file import write_file


def file_of(dataset, **request):
    ctx, file = Context("job", None, {}, threading.Event()), io.BytesIO()
    plan = dataset.plan(ctx, dataset.validate(request, None))
    with dataset.read(ctx, plan.request, plan.limit) as rows:
        write_file(plan.request.format, plan.target(file, ctx.warn), rows.columns, rows.frames)
    return file.getvalue()


def cells(dataset, **request):
    return [json.loads(line) for line in file_of(dataset, format="jsonl", **request).splitlines()]


def tuples(dataset, **request):
    return [tuple(row.values()) for row in cells(dataset, **request)]


def as_python_rows(rows, columns, /, **request):
    """Python's values, written by the same rules. JSON is kept apart, since a column of it may begin with a scalar."""
    wrapped = [dict(row) | {name: [row[name]] for name in columns if name.startswith("data")} for row in rows]
    found = cells(RowsDataset("orm", lambda ctx: wrapped, columns=columns), **request)
    return [row | {name: row[name][0] for name in row if name.startswith("data")} for row in found]


@contextmanager
def copies():
    """Yield a list that gets an item for each export that takes the fast path."""
    from exportjobs.contrib.orm import postgres

    taken, start = [], postgres._Copy.start
    with mock.patch.object(postgres._Copy, "start", lambda *given: taken.append(1) or start(*given)):
        yield taken


def without_copy():
    from exportjobs.contrib.orm import postgres

    return mock.patch.dict(postgres.SETTINGS, TimeZone=())


def can_copy(driver):
    return type(driver).__module__.partition(".")[0] == "psycopg"
