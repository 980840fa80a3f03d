"""Typed params: what a task or dataset declares, and the check of what a caller sends."""

import inspect
import math
import typing
from collections.abc import Callable, Mapping
from datetime import date, datetime
from decimal import Decimal
from types import NoneType, UnionType
from typing import Any, Self
from uuid import UUID

import msgspec

from exportjobs.errors import ConfigError, InvalidRequest, unknown

MAX_LIST = 10_000
REQUIRED: Any = inspect.Parameter.empty

# Each type's name in config files and in `GET /v1/datasets`, and how an error describes it.
_TYPES: dict[type, tuple[str, str]] = {
    str: ("str", "text"),
    int: ("int", "a whole number"),
    float: ("float", "a number"),
    Decimal: ("decimal", "a decimal number"),
    bool: ("bool", "true or false"),
    date: ("date", "a date such as 2026-01-31"),
    datetime: ("datetime", "a date and time such as 2026-01-31T12:00:00Z"),
    UUID: ("uuid", "a UUID"),
}
_BY_NAME = {name: kind for kind, (name, _) in _TYPES.items()}


def is_plain_text(text: str) -> bool:
    """Whether every database can hold this text: it has no NUL and no lone surrogate."""
    return "\0" not in text and (text.isascii() or not any("\ud800" <= char <= "\udfff" for char in text))


def is_name(value: object, longest: int) -> bool:
    """Whether this is plain text of 1 to `longest` characters."""
    return isinstance(value, str) and 0 < len(value) <= longest and is_plain_text(value)


def convert(value: object, kind: type, field: str) -> Any:
    """Turn a JSON value, or its spelling on a command line, into `kind`. A value that would change is refused."""
    try:
        result = _convert(value, kind)
    except (ValueError, ArithmeticError, msgspec.ValidationError):
        raise InvalidRequest(f"{field} must be {_TYPES[kind][1]}", field=field) from None
    if isinstance(result, str) and not is_plain_text(result):
        raise InvalidRequest(f"{field} must not hold a NUL or a lone surrogate", field=field)
    return result


def _convert(value: object, kind: type) -> Any:
    if isinstance(value, str) and kind is not str:
        value = value.strip()
        if kind is datetime:
            return datetime.fromisoformat(value)
        if kind in (int, float):
            value = kind(value)
        elif kind is bool:
            value = msgspec.convert(value.lower(), bool, strict=False)
    elif isinstance(value, Decimal) and kind is float:
        value = float(value)
    result: Any = msgspec.convert(value, kind)
    if kind in (float, Decimal) and not math.isfinite(result):
        raise ValueError("not finite")
    if kind is Decimal and result.as_tuple().exponent < -1000:
        raise ValueError("too long to write out")
    return result


class Param(msgspec.Struct, frozen=True):
    name: str
    kind: type
    many: bool = False
    nullable: bool = False
    default: Any = REQUIRED

    @classmethod
    def declared(cls, name: str, annotation: Any, default: Any = REQUIRED) -> Self:
        """Read a type (`date`, `list[int]`, `str | None`) or its name (`"date"`, `"list[int]"`)."""
        kind, nullable = annotation, default is None
        if typing.get_origin(kind) in (UnionType, typing.Union):
            members = [member for member in typing.get_args(kind) if member is not NoneType]
            kind, nullable = members[0] if len(members) == 1 else kind, True
        if isinstance(kind, str):
            spelled = kind.strip().lower()
            many = spelled.startswith("list[") and spelled.endswith("]")
            kind = _BY_NAME.get(spelled[5:-1] if many else spelled)
        elif many := typing.get_origin(kind) is list:
            kind = next(iter(typing.get_args(kind)), None)
        if kind not in _TYPES:
            raise ConfigError(
                f"param {name!r} has the type {annotation!r}; use {', '.join(_BY_NAME)}, or a list of one of those"
            )
        return cls(name, kind, many, nullable, default)

    @property
    def required(self) -> bool:
        return self.default is REQUIRED

    @property
    def type_name(self) -> str:
        name = _TYPES[self.kind][0]
        return f"list[{name}]" if self.many else name

    def parse(self, value: object) -> Any:
        field = f"params.{self.name}"
        if value is None and self.nullable:
            return None
        if not self.many:
            return convert(value, self.kind, field)
        items = value if isinstance(value, list | tuple) else [value]
        if len(items) > MAX_LIST:
            raise InvalidRequest(f"{field} must have at most {MAX_LIST} items", field=field)
        return [convert(item, self.kind, f"{field}[{index}]") for index, item in enumerate(items)]


class Params(dict[str, Param]):
    """The params of one task or dataset, by name."""

    @classmethod
    def of_function(cls, function: Callable[..., object]) -> Self:
        """A function takes the context first; its keyword-only arguments are its params."""
        title = getattr(function, "__name__", repr(function))
        arguments = list(inspect.signature(function).parameters.values())
        if not arguments or arguments[0].kind is inspect.Parameter.KEYWORD_ONLY:
            raise ConfigError(f"{title} must take the context as its first argument")
        params = cls()
        for argument in arguments[1:]:
            name, annotation = argument.name, argument.annotation
            if argument.kind is not argument.KEYWORD_ONLY:
                raise ConfigError(f"{title} must take {name!r} as a keyword-only argument: (ctx, *, {name}: ...)")
            if annotation is REQUIRED:
                raise ConfigError(f"{title} must give {name!r} a type, such as {name}: str")
            if isinstance(annotation, str):  # Each is evaluated alone, since the context's own may not resolve.
                annotation = eval(annotation, getattr(inspect.unwrap(function), "__globals__", {}))
            params[name] = Param.declared(name, annotation, argument.default)
        return params

    @classmethod
    def of_types(cls, types: Mapping[str, Any]) -> Self:
        """Each value is a type, or a pair of a type and a default."""
        params = cls()
        for name, declared in types.items():
            annotation, default = declared if isinstance(declared, tuple) else (declared, REQUIRED)
            params[name] = Param.declared(name, annotation, default)
        return params

    def parse(self, given: Mapping[str, Any]) -> dict[str, Any]:
        """Check what a caller sent, and return every param's typed value."""
        for name in given:
            if name not in self:
                raise InvalidRequest(unknown("param", name, self), field=f"params.{name}"[:200])
        values = {}
        for name, param in self.items():
            if name in given:
                values[name] = param.parse(given[name])
            elif param.required:
                raise InvalidRequest(f"params.{name} is required", field=f"params.{name}")
            else:
                values[name] = param.default
        return values
