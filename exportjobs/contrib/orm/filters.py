"""The conditions that the database could not apply, tested on a frame's values."""

from collections.abc import Callable, Sequence
from typing import Any

import polars as pl

from exportjobs.contrib.orm.frames import position_of, values_of
from exportjobs.contrib.orm.query import Test
from exportjobs.exports.model.columns import DurationColumn, UntypedColumn
from exportjobs.exports.model.frames import Frame
from exportjobs.exports.model.request import ExportRequest
from exportjobs.exports.sources.python.cells import python_values
from exportjobs.exports.sources.python.filters import compiled, value_test
from exportjobs.exports.sql.select import AnyOf

Mask = Callable[[Frame], pl.Series]  # It says which of a frame's rows pass.


def names_in(test: Test) -> set[str]:
    options = test.options if isinstance(test, AnyOf) else ()
    return {test.column.name}.union(*(names_in(each) for option in options for each in option))


def masks_of(tests: Sequence[Test], request: ExportRequest, zone: str | None) -> list[tuple[set[str], Mask]]:
    """Return each test with the columns that it reads. An untyped column is tested just as Python rows are."""
    untyped = {test.column.name for test in tests if isinstance(test.column, UntypedColumn)} & request.where.keys()
    masks = [(names_in(test), _mask(test)) for test in tests if test.column.name not in untyped]
    for name in untyped:
        for operator, operand in request.where[name].tests():
            masks.append(({name}, _each(name, value_test(name, operator, operand, request, zone))))
    return masks


def passing(frame: Frame, masks: Sequence[Mask]) -> pl.Series:
    """Return the numbers of the rows that pass."""
    return pl.select(pl.all_horizontal(mask(frame) for mask in masks)).to_series().arg_true()


def _mask(test: Test) -> Mask:
    name = test.column.name
    if isinstance(test, AnyOf):
        options = [list(map(_mask, option)) for option in test.options]
        has_value = _each(name, lambda value: value is not None)

        def any_of(frame: Frame) -> pl.Series:
            each = (pl.all_horizontal(mask(frame) for mask in option) for option in options)
            passes = pl.select(pl.any_horizontal(pl.repeat(False, frame.height), *each)).to_series()
            return has_value(frame) & ~passes if test.negated else passes

        return any_of
    if test.operator == "null":
        return _each(name, lambda value: (value is None) is test.operand.value)
    compare = compiled(test)

    def passes(value: Any) -> bool:
        if value is None or value != value:  # The second is NaN.
            return value is not None and test.operator == "ne"
        try:
            return compare(value)
        except TypeError:  # The value does not fit its column.
            return False

    is_length = isinstance(test.column, DurationColumn) and test.operator != "matches"
    return _each(name, passes, values_of if is_length else python_values)


def _each(name: str, passes: Callable[[Any], bool], read: Callable[[Frame, int], list[Any]] = python_values) -> Mask:
    return lambda frame: pl.Series(list(map(passes, read(frame, position_of(frame, name)))), dtype=pl.Boolean)
