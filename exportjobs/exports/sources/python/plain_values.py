"""Any Python value as one of a few immutable types."""

import math
from collections.abc import Mapping
from contextlib import suppress
from datetime import date, datetime, time
from decimal import Decimal
from enum import Enum
from types import NoneType
from typing import Any
from uuid import UUID

import msgspec

from exportjobs.errors import JobError


class Json(str):
    """The JSON text of a dict or list, taken before the iterator could change it."""


SCALARS = frozenset({NoneType, int, float, bool, Decimal, date, time, datetime, UUID})
PLAIN = SCALARS | {str, bytes}
NESTED = (dict, list, tuple, set, frozenset, Mapping)


def plain(value: Any) -> Any:
    """The same value as one of `SCALARS`, or as exactly str, bytes or `Json`."""
    if type(value) in PLAIN:
        return value
    if isinstance(value, NESTED):
        return Json(json_text(value))
    if type(value).__name__ in ("NAType", "NaTType"):  # pandas' marks for a missing value
        return None
    if isinstance(value, Enum):
        return plain(value.value)
    if isinstance(value, bytes | bytearray | memoryview):
        return bytes(value)
    if isinstance(value, datetime | date | time):  # a subclass, such as pandas', which may have nanoseconds
        base = next(base for base in (datetime, date, time) if isinstance(value, base))
        with suppress(ValueError):
            if (copy := base.fromisoformat(value.isoformat())).isoformat() == value.isoformat():
                return copy
        return value.isoformat()
    for number in (int, float, Decimal):
        if isinstance(value, number):
            return number(value)
    if type(value).__module__ == "numpy" and hasattr(value, "dtype") and value.dtype.char not in "gGmM":
        # Times and long doubles are left out, since `tolist` makes an integer of one and does not convert the other.
        return plain(value.tolist())
    return "".join([str(value), ""])  # a subclass of str, such as Django's SafeString, may be its own `str()`


def not_unicode(where: str) -> JobError:
    return JobError(f"{where} has text with a lone surrogate, which is not Unicode", code="bad_rows")


def json_text(value: Any) -> str:
    try:  # Most values are plain JSON already, and a round trip shows that faster than a walk through them.
        if msgspec.json.decode(encoded := msgspec.json.encode(value)) == value:
            return encoded.decode()
    except (TypeError, ValueError, msgspec.MsgspecError):
        pass
    try:
        return msgspec.json.encode(_jsonable(value)).decode()
    except UnicodeEncodeError as error:
        raise not_unicode("a dict or list") from error


def _jsonable(value: Any) -> Any:
    """Left to itself, msgspec would turn NaN into null, round a zone's offset and refuse unknown types."""
    if value is None or type(value) in (str, int, bool):
        return value
    if isinstance(value, Mapping):
        members = {key if type(key) is str else _key(key): _jsonable(item) for key, item in value.items()}
        if len(members) < len(value):
            raise JobError("a dict has two keys that are the same in JSON, such as 1 and '1'", code="bad_rows")
        return members
    if isinstance(value, list | tuple | set | frozenset):
        return [_jsonable(item) for item in value]
    value = plain(value)
    if type(value) is float and not math.isfinite(value):
        return str(Decimal(value))
    if type(value) is Json:
        return msgspec.Raw(value.encode())
    return value.isoformat() if type(value) in (datetime, time) else value


def _key(key: Any) -> str:
    text = json_text(key)
    return msgspec.json.decode(text, type=str) if text.startswith('"') else text
