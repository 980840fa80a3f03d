"""As much of Thrift's compact protocol as a Parquet footer uses."""

from collections.abc import Iterator
from itertools import islice
from typing import Any

TRUE, FALSE, BYTE, I16, I32, I64, BINARY, LIST, STRUCT = 1, 2, 3, 4, 5, 6, 8, 9, 12


class Struct(dict[int, Any]):
    """Values by field number. A value that is a struct may be replaced by its encoded bytes."""

    types: dict[int, int]


class List(list[Any]):
    type: int


def decode(data: bytes) -> Struct:
    struct: Struct = _read(iter(data), STRUCT)
    return struct


def encode(struct: Struct) -> bytes:
    out = bytearray()
    _write(out, STRUCT, struct)
    return bytes(out)


def _read(data: Iterator[int], type: int) -> Any:
    if I16 <= type <= I64:
        zigzag = _read_varint(data)
        return (zigzag >> 1) ^ -(zigzag & 1)
    if type == STRUCT:
        struct, number = Struct(), 0
        struct.types = {}
        while head := next(data):
            number = number + (head >> 4) if head >> 4 else _read(data, I16)
            struct.types[number], struct[number] = head & 15, _read(data, head & 15)
        return struct
    if type == BINARY:
        return bytes(islice(data, _read_varint(data)))
    if type == LIST:
        size, item_type = divmod(next(data), 16)
        items = List(_read(data, item_type) for _ in range(size if size < 15 else _read_varint(data)))
        items.type = item_type
        return items
    if type == BYTE:
        return next(data)
    if type in (TRUE, FALSE):  # A boolean field has no bytes of its own; its type gives its value.
        return None
    raise ValueError(f"Thrift type {type} is not supported")


def _write(out: bytearray, type: int, value: Any) -> None:
    if I16 <= type <= I64:
        _write_varint(out, (value << 1) ^ (value >> 63))
    elif type == STRUCT and isinstance(value, bytes):
        out += value
    elif type == STRUCT:
        last = 0
        for number, field in value.items():
            if 0 < number - last <= 15:
                out.append((number - last) << 4 | value.types[number])
            else:
                out.append(value.types[number])
                _write(out, I16, number)
            _write(out, value.types[number], field)
            last = number
        out.append(0)
    elif type == BINARY:
        _write_varint(out, len(value))
        out += value
    elif type == LIST:
        out.append(min(len(value), 15) << 4 | value.type)
        if len(value) >= 15:
            _write_varint(out, len(value))
        for item in value:
            _write(out, value.type, item)
    elif type == BYTE:
        out.append(value)


def _read_varint(data: Iterator[int]) -> int:
    value = shift = 0
    while (byte := next(data)) > 127:
        value |= (byte & 127) << shift
        shift += 7
    return value | byte << shift


def _write_varint(out: bytearray, value: int) -> None:
    while value > 127:
        out.append(value & 127 | 128)
        value >>= 7
    out.append(value)
