"""Reading an export request, with every check that needs no knowledge of the dataset's columns."""

import re
from collections import Counter
from collections.abc import Collection, Mapping
from datetime import date, time
from decimal import Decimal
from typing import Any, TypeVar
from uuid import UUID

import msgspec

from exportjobs.errors import InvalidRequest, invalid, one_of, unknown
from exportjobs.exports.formats import COMPRESSIONS, FORMATS
from exportjobs.exports.model.filters import MAX_SEARCH, TESTS, Filter, Search, operands
from exportjobs.exports.model.options import Options
from exportjobs.exports.model.request import (
    MAX_COLUMNS,
    MAX_FILTERS,
    MAX_SORT_KEYS,
    MOST_PART_MB,
    MOST_ROWS,
    UNCOMPRESSED,
    ExportRequest,
    sort_key,
)
from exportjobs.tasks.params import MAX_LIST, convert, is_plain_text

# Our words for the types that msgspec's errors name.
_WANTED = {"bool": "true or false", "str": "text", "str | null": "text", "array": "a list"}

S = TypeVar("S", bound=msgspec.Struct)


def parse_request(body: Mapping[str, Any], max_rows: int | None) -> ExportRequest:
    fields = {name: value for name, value in body.items() if value is not None}
    for name, choices in (("format", FORMATS), ("compression", [*COMPRESSIONS, UNCOMPRESSED])):
        if name in fields:
            fields[name] = _choice(name, fields[name], choices)
    if fields.get("compression") == UNCOMPRESSED:
        del fields["compression"]
    if "rows" in fields:
        _check_rows(fields["rows"], max_rows or MOST_ROWS)
    if "part_mb" in fields and not (type(size := fields["part_mb"]) is int and 1 <= size <= MOST_PART_MB):
        raise invalid("part_mb", f"must be a whole number between 1 and {MOST_PART_MB}")
    if "columns" in fields:
        _check_columns(fields["columns"])
    if "where" in fields:
        fields["where"] = _where(fields["where"])
    if "order_by" in fields:
        fields["order_by"] = _order_by(fields["order_by"])
    if "options" in fields:
        fields["options"] = _struct(Options, fields["options"], "options")
    request = _struct(ExportRequest, fields, "")
    if request.compression and not FORMATS[request.format].compressible:
        compressible = " and ".join(name for name, format in FORMATS.items() if format.compressible)
        raise invalid("compression", f"is for {compressible}; {request.format} is compressed already")
    return request


def _choice(field: str, given: object, choices: Collection[str]) -> str:
    if (name := str(given).strip().lower()) not in choices:
        raise InvalidRequest(f"no {field} {str(given)[:100]!r}; {one_of([*choices])}", field=field)
    return name


def _check_rows(rows: object, most: int) -> None:
    if type(rows) is not int:
        raise invalid("rows", f"must be a whole number between 1 and {most}")
    if not 1 <= rows <= most:
        raise invalid("rows", f"must be between 1 and {most}")


def _check_columns(names: object) -> None:
    if not (isinstance(names, list | tuple) and 1 <= len(names) <= MAX_COLUMNS):
        raise invalid("columns", f"must be a list of 1 to {MAX_COLUMNS} names")
    counts = Counter(convert(name, str, f"columns[{index}]") for index, name in enumerate(names))
    if len(counts) < len(names):
        raise invalid("columns", f"names {counts.most_common(1)[0][0][:100]!r} more than once")


def _order_by(given: object) -> list[str]:
    terms = [given] if isinstance(given, str) else given
    if not (isinstance(terms, list | tuple) and len(terms) <= MAX_SORT_KEYS):
        raise invalid("order_by", f'must be a list of at most {MAX_SORT_KEYS} columns, such as ["total desc", "id"]')
    names = [sort_key(convert(term, str, f"order_by[{index}]"))[0] for index, term in enumerate(terms)]
    for index, name in enumerate(names):
        if name in names[:index]:
            raise invalid(f"order_by[{index}]", f"names {name[:100]!r} a second time")
    return list(terms)


def _where(given: object) -> dict[str, Filter]:
    if not (isinstance(given, Mapping) and len(given) <= MAX_FILTERS):
        raise invalid("where", f"must be an object with at most {MAX_FILTERS} columns")
    where, count = {}, 0
    for name, tests in given.items():
        if not (isinstance(name, str) and is_plain_text(name)):
            raise InvalidRequest("a name in where must not hold a NUL or a lone surrogate", field="where")
        field = f"where.{name[:100]}"
        if not (isinstance(tests, Mapping) and tests.keys() - {"or_null"}):
            raise invalid(field, f"must be an object with any of {', '.join(TESTS)}")
        where[name] = _struct(Filter, tests, field)
        for operator, operand in where[name].tests():
            items = operands(f"{field}.{operator}", operator, operand)
            if (count := count + len(items)) > MAX_LIST:
                raise invalid("where", f"must have at most {MAX_LIST} values")
            if TESTS[operator].operand is Search and not 1 <= len(operand) <= MAX_SEARCH:
                raise invalid(f"{field}.{operator}", f"must be text of 1 to {MAX_SEARCH} characters")
            for path, item in items:
                _check_operand(item, path)
    return where


def _check_operand(operand: object, field: str) -> None:
    if operand is None:
        raise invalid(field, 'must not be null; to find NULLs, use {"null": true}')
    if not isinstance(operand, str | int | float | Decimal | date | time | UUID):
        raise invalid(field, "must be text, a number, true or false")
    if isinstance(operand, str | float):  # This refuses a NUL, a lone surrogate, NaN and the infinities.
        convert(operand, str if isinstance(operand, str) else float, field)


def _struct(kind: type[S], given: object, field: str) -> S:
    """Convert, with errors that name the field as the caller wrote it."""
    for key, value in given.items() if isinstance(given, Mapping) else ():
        path = f"{field}.{str(key)[:100].encode(errors='replace').decode()}".lstrip(".")
        if key not in kind.__struct_encode_fields__:
            message = unknown("field", key, kind.__struct_encode_fields__)
            raise InvalidRequest(f"{field}: {message}" if field else message, field=path)
        if isinstance(value, str) and not is_plain_text(value):
            raise invalid(path, "must not hold a NUL or a lone surrogate")
    try:
        return msgspec.convert(given, kind)
    except msgspec.ValidationError as error:
        if isinstance(error.__cause__, InvalidRequest):
            raise InvalidRequest(f"{field}: {error.__cause__}", field=error.__cause__.field or field) from None
        inner = re.search(r"`\$(.*)`$", str(error))
        wanted = _WANTED.get(str(error).split("`")[1], "an object")
        raise invalid(f"{field}{inner[1] if inner else ''}".lstrip("."), f"must be {wanted}") from None
