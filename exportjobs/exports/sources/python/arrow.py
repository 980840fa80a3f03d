"""Arrow's types as a frame's columns, with nothing lost.

nanoarrow hands over the arrays. polars imports most of them without a copy, but it would round or refuse some times, so
those are imported as the integers that they are stored as. The rarer types go by way of Python's values.
"""

from collections.abc import Callable
from datetime import date, timedelta
from typing import Any, NamedTuple
from uuid import UUID

import nanoarrow as na
import polars as pl

from exportjobs.errors import JobError
from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.fields import UTC_SUFFIX, text_form
from exportjobs.exports.model.texts import frame_of
from exportjobs.exports.sources.python.plain_values import plain
from exportjobs.exports.sources.python.values import to_series

NANOSECONDS = {"SECOND": 10**9, "MILLI": 10**6, "MICRO": 10**3, "NANO": 1}
DAY = 86400 * 10**9
EPOCH = date(1970, 1, 1).toordinal()
FIRST_DAY, LAST_DAY = date.min.toordinal() - EPOCH, date.max.toordinal() - EPOCH
DAYS_IN_400_YEARS = 146_097  # after which the calendar repeats
INTEGERS = {f"{sign}INT{bits}" for sign in ("", "U") for bits in (8, 16, 32, 64)}
TEXTS = {"NULL", "STRING", "LARGE_STRING", "STRING_VIEW"}
BINARIES = {"BINARY", "LARGE_BINARY", "BINARY_VIEW", "FIXED_SIZE_BINARY"}

Converted = tuple[pl.Series, pl.Series | None]  # values and misfits


class Decoder(NamedTuple):
    """`load` takes one Arrow array, and is cheap. `convert` takes several of its results, joined."""

    column: SourceColumn
    load: Callable[[Any], pl.Series]
    convert: Callable[[pl.Series], Converted] = lambda series: (series, None)
    is_duration: bool = False


def decoder(name: str, schema: Any) -> Decoder:
    """How to read a column whose type is this nanoarrow `Schema`."""
    form = schema.type.name
    stored = schema.value_type if form == "DICTIONARY" else schema
    held = stored.type.name
    if held in TEXTS:
        return Decoder(SourceColumn(name, Kind.TEXT), pl.Series, _cast(pl.String))
    if held in BINARIES:
        return Decoder(SourceColumn(name, Kind.BYTES), pl.Series)
    if held in INTEGERS:
        unsigned = held == "UINT64"
        return Decoder(
            SourceColumn(name, Kind.INTEGER, unsigned=unsigned), pl.Series, _cast(pl.UInt64 if unsigned else pl.Int64)
        )
    match form:
        case "BOOL":
            return Decoder(SourceColumn(name, Kind.BOOLEAN), pl.Series)
        case "DOUBLE":
            return Decoder(SourceColumn(name, Kind.FLOAT), pl.Series)
        case "FLOAT" | "HALF_FLOAT":  # By way of its shortest text, 0.1 stays 0.1 and is not 0.10000000149011612.
            return Decoder(
                SourceColumn(name, Kind.FLOAT), pl.Series, lambda s: (s.cast(pl.String).cast(pl.Float64), None)
            )
        case "DECIMAL32" | "DECIMAL64" | "DECIMAL128" | "DECIMAL256":
            column = SourceColumn(name, Kind.DECIMAL, schema.precision, schema.scale)
            if form != "DECIMAL256" and 0 <= schema.scale <= schema.precision:
                return Decoder(column, pl.Series, _cast(pl.String))
            return _through_python(column, schema)
        case "DATE32" | "DATE64":
            return _temporal(SourceColumn(name, Kind.DATE), DAY if form == "DATE32" else 10**6)
        case "TIME32" | "TIME64":
            return _temporal(SourceColumn(name, Kind.TIME), NANOSECONDS[schema.unit.name])
        case "TIMESTAMP":
            kind = Kind.TIMESTAMPTZ if schema.timezone else Kind.TIMESTAMP
            return _temporal(SourceColumn(name, kind), NANOSECONDS[schema.unit.name])
        case "DURATION":
            unit = NANOSECONDS[schema.unit.name]
            texts = _each(lambda count: _duration(count * unit))
            return Decoder(SourceColumn(name, Kind.TEXT), _counts, lambda s: (texts(s), None), is_duration=True)
        case "EXTENSION":
            return _extension(name, schema)
    if form in ("DICTIONARY", "RUN_END_ENCODED"):
        values = stored if form == "DICTIONARY" else schema.field(1)
        return _through_python(decoder(name, values).column, values)
    is_interval = form.startswith("INTERVAL")
    return _through_python(SourceColumn(name, Kind.TEXT if is_interval else Kind.JSON), schema)


def _cast(dtype: Any) -> Callable[[pl.Series], Converted]:
    return lambda series: (series.cast(dtype), None)


def _each(text: Callable[[Any], str]) -> Callable[[pl.Series], pl.Series]:
    return lambda series: pl.Series([None if v is None else text(v) for v in series.to_list()], dtype=pl.String)


def _extension(name: str, schema: Any) -> Decoder:
    storage = schema.extension.storage
    inner = decoder(name, storage)

    def load(array: Any) -> pl.Series:
        return inner.load(_viewed_as(array, storage))

    match schema.extension.name:
        case "arrow.uuid":
            return Decoder(
                SourceColumn(name, Kind.TEXT), load, lambda s: (_each(lambda v: str(UUID(bytes=v)))(s), None)
            )
        case "arrow.json":
            return Decoder(SourceColumn(name, Kind.JSON), load, _valid_json)
        case "arrow.bool8":
            return Decoder(SourceColumn(name, Kind.BOOLEAN), load, lambda series: (series != 0, None))
    return inner._replace(load=load)


def _valid_json(texts: pl.Series) -> Converted:
    table = texts.to_frame("json")
    frame = frame_of((SourceColumn("json", Kind.JSON),), table, table, 0)
    return frame.values.to_series(), frame.misfits.get("json")


def _viewed_as(array: Any, schema: Any) -> Any:
    """The same buffers under another type of the same layout."""
    buffers = [buffer if buffer.size_bytes else None for buffer in array.view().buffers]
    children = list(array.children)
    return na.c_array_from_buffers(
        schema, len(array), buffers, offset=array.offset, children=children, validation_level="none"
    )


def _counts(array: Any) -> pl.Series:
    is_narrow = array.schema.format in ("tdD", "tts", "ttm")
    return pl.Series(_viewed_as(array, na.int32() if is_narrow else na.int64())).cast(pl.Int64)


def _temporal(column: SourceColumn, unit: int) -> Decoder:
    """`unit` is the nanoseconds in one count. A value that is too fine, early or late for its kind is a misfit."""
    kind = column.kind
    step = DAY if kind is Kind.DATE else 1000  # the nanoseconds in one count of the native form
    first, end = (0, DAY) if kind is Kind.TIME else (FIRST_DAY * DAY, (LAST_DAY + 1) * DAY)
    lowest, highest = max(first // unit, -(2**63)), min((end - 1) // unit, 2**63 - 1)
    native: Any = {Kind.DATE: pl.Date, Kind.TIME: pl.Time, Kind.TIMESTAMP: pl.Datetime("us")}.get(kind)
    spelled = _each(lambda count: _moment(count, unit, kind))

    def convert(counts: pl.Series) -> Converted:
        unfit = (counts < lowest) | (counts > highest)
        if unit < step:
            unfit |= counts % (step // unit) != 0
        misfits = None
        if unfit.any():
            unfit = unfit.fill_null(False)
            misfits, counts = spelled(counts.set(~unfit, None)), counts.set(unfit, None)
        steps = counts // (step // unit) if unit < step else counts * (unit // step)
        return (steps * 1000 if kind is Kind.TIME else steps).cast(native or pl.Datetime("us", "UTC")), misfits

    return Decoder(column, _counts, convert)


def _moment(count: int, unit: int, kind: Kind) -> str:
    """ISO 8601 for any count. DuckDB and PostgreSQL's drivers mark infinity with the largest count."""
    if abs(count) >= (2**31 if unit == DAY else 2**63) - 1:
        return "infinity" if count > 0 else "-infinity"
    if kind is Kind.TIME:
        return _clock(count * unit)
    days, rest = divmod(count * unit, DAY)
    cycles, day = divmod(days - FIRST_DAY, DAYS_IN_400_YEARS)
    alike = date.fromordinal(day + 1)
    year = alike.year + 400 * cycles
    text = f"{'-' * (year < 0)}{abs(year):04}-{alike.month:02}-{alike.day:02}"
    return text if kind is Kind.DATE and not rest else f"{text}T{_clock(rest)}{UTC_SUFFIX * (kind is Kind.TIMESTAMPTZ)}"


def _clock(nanoseconds: int) -> str:
    seconds, fraction = divmod(abs(nanoseconds), 10**9)
    text = f"{seconds // 3600:02}:{seconds // 60 % 60:02}:{seconds % 60:02}.{fraction:09}".rstrip("0").rstrip(".")
    return "-" * (nanoseconds < 0) + text


def _duration(nanoseconds: int) -> str:
    """As Python writes a `timedelta`, with three more digits where they are needed."""
    micros, rest = divmod(nanoseconds, 1000)
    try:
        length = timedelta(microseconds=micros)
    except OverflowError:
        return _clock(nanoseconds)
    return f"{length}{'' if length.microseconds else '.000000'}{rest:03}" if rest else str(length)


def _through_python(column: SourceColumn, schema: Any) -> Decoder:
    def load(array: Any) -> pl.Series:
        try:
            values = [plain(_natural(value, schema)) for value in na.Array(array).iter_py()]
        except (ArithmeticError, LookupError, ValueError, NotImplementedError) as error:
            raise JobError(f"column {column.name!r} has an Arrow value that cannot be read", code="bad_rows") from error
        _, series, _ = to_series(values, column.kind)
        return pl.select(text_form(pl.lit(series), column.kind)).to_series() if series.dtype != pl.String else series

    return Decoder(column, load)


def _natural(value: Any, schema: Any) -> Any:
    """nanoarrow gives a map as pairs, and an interval as its parts. These become a dict, and PostgreSQL's text."""
    if value is None:
        return None
    form = schema.type.name
    if form == "MAP":
        keys, items = schema.key_type, schema.value_type
        return {plain(_natural(key, keys)): _natural(item, items) for key, item in value}
    if form == "STRUCT":
        return {field.name: _natural(value[field.name], field) for field in schema.fields}
    if "LIST" in form and (items := schema.field(0)).type.name not in TEXTS | INTEGERS:
        return [_natural(item, items) for item in value]
    if form == "INTERVAL_MONTHS":
        return _interval(value, 0, 0)
    if form == "INTERVAL_DAY_TIME":
        return _interval(0, value[0], value[1] * 10**6)
    return _interval(*value) if form == "INTERVAL_MONTH_DAY_NANO" else value


def _interval(months: int, days: int, nanoseconds: int) -> str:
    years = int(months / 12)
    parts = {"year": years, "mon": months - 12 * years, "day": days}
    words = [f"{count} {unit}{'s' * (count != 1)}" for unit, count in parts.items() if count]
    return " ".join([*words, _clock(nanoseconds)] if nanoseconds or not words else words)
