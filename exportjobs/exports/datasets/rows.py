"""Rows that Python code yields, as a dataset: a Django queryset, a SQLAlchemy result, a cursor or a generator."""

import operator
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Unpack

from exportjobs.errors import ConfigError, InvalidRequest, JobError
from exportjobs.exports.datasets.base import ColumnInfo, Dataset, DatasetOptions, check_names
from exportjobs.exports.pipeline import Rows
from exportjobs.exports.request import ExportRequest
from exportjobs.exports.sources.python.filters import value_test
from exportjobs.tasks.context import Context
from exportjobs.tasks.params import Params


class RowsDataset(Dataset):
    def __init__(
        self,
        name: str,
        rows: Callable[..., Iterable[Any]],
        **options: Unpack[DatasetOptions],
    ) -> None:
        if not callable(rows):
            raise ConfigError(f"{name}: rows must be a function that returns the rows, such as lambda ctx: ...")
        super().__init__(name, Params.of_function(rows), **options)
        self._rows, self._keys = rows, [column.name for column in self.declared.values()]
        self._positions = {name: position for position, name in enumerate(self.declared)}

    def check(self) -> None:
        """The columns' kinds come from the values, which only a job may draw."""

    def known_columns(self) -> list[ColumnInfo] | None:
        return [ColumnInfo(name) for name in self._positions] or None

    def check_choice(self, request: ExportRequest) -> None:
        if not self._keys:
            field = "columns" if request.columns else "where"
            raise InvalidRequest(f"{field} cannot be used: dataset {self.name!r} does not declare its columns")
        check_names(request, self._positions)

    @contextmanager
    def read(self, ctx: Context, request: ExportRequest, limit: int | None) -> Iterator[Rows]:
        from exportjobs.exports.sources.python.rows import read_rows  # which loads polars

        given = rows = self._rows(ctx, **self.params.parse(request.params))
        try:
            names = self._keys
            if request.columns or request.where:
                self.check_choice(request)
                names = request.columns or list(self._positions)
                rows = self._chosen(ctx, given, request, names)
            estimate = None if request.where else operator.length_hint(given)
            yield Rows(*read_rows(rows, names, limit), estimate)
        finally:
            # A generator or a cursor may hold a transaction, which must end now and on this thread.
            if close := getattr(given, "close", None):
                close()

    def _chosen(self, ctx: Context, rows: Iterable[Any], request: ExportRequest, names: list[str]) -> Iterator[Any]:
        from exportjobs.exports.sources.python.rows import row_reader

        positions = [self._positions[name] for name in names]
        tests = [
            (self._positions[name], value_test(name, operator, operand, request))
            for name, tests in request.where.items()
            for operator, operand in tests.tests()
        ]
        shape, read = None, None
        for row in rows:
            if type(row) is not shape:
                shape, read = type(row), row_reader(row, self._keys, declared=True)
            values = read(row) if read else row
            if len(values) != len(self._keys):
                raise JobError(f"a row has {len(values)} values for {len(self._keys)} columns", code="bad_rows")
            for position, passes in tests:
                if not passes(values[position]):
                    ctx.check()
                    break
            else:
                yield [values[position] for position in positions]
