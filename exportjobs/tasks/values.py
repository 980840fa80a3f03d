"""Making what a task hands over fit to store."""

import json
from typing import Any

import msgspec

from exportjobs.errors import JobError

_strict_json = json.JSONEncoder(allow_nan=False, ensure_ascii=False).encode  # msgspec would write NaN as null


def as_json(value: Any, what: str, limit: int) -> Any:
    """The value as it will read back from the store. What JSON cannot hold exactly is refused."""
    try:
        text = _strict_json(msgspec.to_builtins(value)).encode()
        if len(text) > limit:
            raise JobError(f"{what} must be at most {limit >> 10} KiB as JSON", code="value_too_large")
        return msgspec.json.decode(text)
    except (TypeError, ValueError, RecursionError) as error:
        raise JobError(f"{what} cannot be written as JSON", code="bad_value") from error


def storable(text: object) -> str:
    return str(text)[:2000].encode(errors="replace").decode()
