"""The first rows of an export, as text."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import msgspec

from exportjobs.exports.datasets.base import ColumnInfo, Dataset
from exportjobs.exports.model.request import ExportRequest
from exportjobs.exports.write.plan import Plan
from exportjobs.tasks.context import Context

if TYPE_CHECKING:
    from exportjobs.exports.model.frames import Frame

MAX_ROWS = 20
MAX_CELL = 200  # characters


class Table(msgspec.Struct):
    """The first rows of one dataset. Each value is text or null. `more` says that the export would have more rows."""

    dataset: str
    columns: list[ColumnInfo]
    rows: list[tuple[str | None, ...]]
    more: bool


def first_rows(dataset: Dataset, ctx: Context, request: Mapping[str, Any]) -> list[Table]:
    """Read the start of a request that `Dataset.validate` returned."""
    return [_table(member, ctx, plan) for member, plan in dataset.plans(ctx, request).items()]


def _table(dataset: Dataset, ctx: Context, plan: Plan) -> Table:
    most = min(MAX_ROWS, plan.max_rows or MAX_ROWS)
    limit = min(most + 1, plan.request.rows or most + 1)  # The extra row shows whether there are more.
    values: list[tuple[str | None, ...]] = []
    with dataset.read(ctx, msgspec.structs.replace(plan.request, rows=limit), limit) as untyped:
        rows = plan.typed(untyped)
        columns = rows.columns
        for frame in rows.frames:
            ctx.check()
            columns = frame.columns  # Python rows learn their types from their values.
            values += _as_text(frame, plan.request)
    infos = [ColumnInfo(column.name, column.kind, plan.layout.labels.get(column.name)) for column in columns]
    return Table(dataset.name, infos, values[:most], len(values) > most)


def _as_text(frame: "Frame", request: ExportRequest) -> list[tuple[str | None, ...]]:
    from exportjobs.exports.formats.csv.writer import localized  # These load polars.
    from exportjobs.exports.model.fields import unpack

    table, fields = unpack(frame)
    options = request.options
    has_locale = request.format == "csv" and options.locale
    forms = {field.key: localized(field, options) if has_locale else field.text(options.timezone) for field in fields}
    texts = table.select(text.str.head(MAX_CELL + 1).alias(key) for key, text in forms.items())
    return [tuple(text and _shortened(text) for text in row) for row in texts.iter_rows()]


def _shortened(text: str) -> str:
    return text if len(text) <= MAX_CELL else f"{text[:MAX_CELL]}…"
