"""Rows that Python code yields, as a dataset: a generator, a cursor, an ORM's result or an Arrow stream."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from tempfile import TemporaryFile
from typing import Any, Unpack

from exportjobs.errors import ConfigError, InvalidRequest, JobError
from exportjobs.exports.datasets.base import ColumnInfo, Dataset, DatasetOptions, check_names
from exportjobs.exports.model.columns import unique_names
from exportjobs.exports.model.request import ExportRequest
from exportjobs.exports.model.rows import Rows
from exportjobs.exports.model.source_timezone import checked_timezone, zoned_rows
from exportjobs.exports.read.resume_key import Start
from exportjobs.exports.sources.base import Session
from exportjobs.exports.sources.python.filters import value_test
from exportjobs.exports.sources.python.shapes import no_such_column
from exportjobs.tasks.context import Context
from exportjobs.tasks.params import Params


class RowsDataset(Dataset):
    def __init__(
        self,
        name: str,
        rows: Callable[..., Any],
        *,
        source_timezone: str | None = None,
        **options: Unpack[DatasetOptions],
    ) -> None:
        if not callable(rows):
            raise ConfigError(f"{name}: rows must be a function that returns the rows, such as lambda ctx: ...")
        super().__init__(name, Params.of_function(rows), **options)
        self._rows, self._keys = rows, [column.name for column in self.declared.values()]
        self.source_timezone = checked_timezone(name, source_timezone)
        self._iterator: object = None  # the last one that the function returned

    def check(self) -> None:
        """Return no columns, since their types come from the values, and only a job may call the function."""

    def known_columns(self) -> list[ColumnInfo] | None:
        return [ColumnInfo(name) for name in self.declared] or None

    def check_choice(self, request: ExportRequest) -> None:
        if not self._keys:
            field = "columns" if request.columns else "where" if request.where else "order_by"
            raise InvalidRequest(f"{field} cannot be used: dataset {self.name!r} does not declare its columns")
        check_names(request, self.declared)

    @contextmanager
    def read(
        self,
        ctx: Context,
        request: ExportRequest,
        limit: int | None,
        start: Start | None = None,
        sessions: Mapping[str, Session] = {},
    ) -> Iterator[Rows]:
        if request.names_columns:
            self.check_choice(request)
        given = self._rows(ctx, **self.params.parse(request.params))
        self._refuse_spent(given)
        with reading(ctx, given, self._keys, request, limit, self.source_timezone) as rows:
            names = self.declared or [column.name for column in rows.columns]
            for name in self.types.keys() - names if names else ():  # With no rows, there may be no names either.
                raise no_such_column(name, list(names))
            yield rows

    def _refuse_spent(self, given: Any) -> None:
        """An iterator that an earlier job or attempt has read would give only the rows that it left, if any."""
        if not isinstance(given, Iterator) or hasattr(given, "execute"):  # A cursor may have run its query again.
            return
        earlier, self._iterator = self._iterator, given
        if given is earlier:
            message = "the dataset's function returned an iterator that was read before; it must make a new one"
            raise JobError(message, code="bad_rows")


@contextmanager
def reading(
    ctx: Context, given: Any, keys: list[str], request: ExportRequest, limit: int | None, source_timezone: str | None
) -> Iterator[Rows]:
    """Apply a request to the rows that Python code has given, whose columns are `keys`, and then close them."""
    with ExitStack() as stack:
        # A generator or a cursor may hold a transaction, which must end with the read and on this thread.
        if callable(close := getattr(given, "close", None)):
            stack.callback(close)
        from exportjobs.exports.sources.python.blocks import Choice  # These load polars.
        from exportjobs.exports.sources.python.rows import count_of, read_rows
        from exportjobs.exports.sources.python.sorting import Sorter

        positions = {name: position for position, name in enumerate(unique_names(keys))}
        chosen = request.columns or list(positions)
        names = list(dict.fromkeys([*chosen, *(name for name, _ in request.sort_keys)]))
        tests = [
            (positions[name], value_test(name, operator, operand, request, source_timezone))
            for name, tests in request.where.items()
            for operator, operand in tests.tests()
        ]
        choice = Choice([positions[name] for name in names], tests, ctx.check) if request.names_columns else None
        estimate = None if request.where else count_of(given)
        columns, frames = read_rows(given, keys, None if request.order_by else limit, choice)
        if order := [(names.index(name), descending) for name, descending in request.sort_keys]:
            sorter = Sorter(stack.enter_context(TemporaryFile()), order, len(chosen), limit)
            columns, frames = sorter.sorted(columns, frames, ctx.check)
        yield zoned_rows(ctx, Rows(columns, frames, estimate), source_timezone, request)
