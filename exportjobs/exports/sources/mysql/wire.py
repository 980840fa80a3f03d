"""MySQL's protocol after the login.

PyMySQL has no call to describe a statement without running it, or to leave rows undecoded. Its decoding runs Python
for every field, and takes ten times as long as the server does.
"""

import io
import socket
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import NamedTuple

from pymysql import MySQLError
from pymysql.constants import COMMAND, SERVER_STATUS

BUFFER_BYTES = 256 << 10
FULL_PACKET = 0xFFFFFF  # A payload of this length goes on in the next packet.
NULL = 0xFB  # as the first byte of a cell
END, ERROR = 0xFE, 0xFF  # as the first byte of a packet


class Field(NamedTuple):
    """A column of a result. The schema, table and column that it comes from are empty if it is computed."""

    name: str
    origin: tuple[str, str, str]
    charset: int
    length: int
    type_code: int
    flags: int
    scale: int


class Wire:
    """Its methods raise `MySQLError` for what the server reports, and `OSError` if the connection is lost."""

    def __init__(self, stream: socket.socket, log_out: Callable[[], object]) -> None:
        self._socket, self._log_out = stream, log_out
        self._file = io.BufferedReader(stream.makefile("rb", 0), BUFFER_BYTES)
        self._status = 0
        self.warning_count = 0  # of the last statement

    def set_timeout(self, seconds: float | None) -> None:
        self._socket.settimeout(seconds)

    def describe(self, statement: str) -> list[Field]:
        self._send(COMMAND.COM_STMT_PREPARE, statement.encode())
        handle, columns, parameters = struct.unpack_from("<x4sHH", self._packet())
        self._fields(parameters)
        fields = self._fields(columns)
        self._send(COMMAND.COM_STMT_CLOSE, handle)
        return fields

    def run(self, statement: str) -> list[dict[str, str]]:
        """Run a statement with a small result. Each cell comes as text, and NULL as empty text."""
        fields, found = self.start(statement), []
        while True:
            names = [field.name for field in fields]
            for rows, _ in self.rows() if fields else ():
                found += [dict(zip(names, _texts(io.BytesIO(row), len(names)), strict=True)) for row in rows]
            if not self._status & SERVER_STATUS.SERVER_MORE_RESULTS_EXISTS:  # CALL has several
                return found
            fields = self._result()

    def start(self, statement: str) -> list[Field]:
        """Run a statement. If it has fields, its rows must then be read."""
        self._send(COMMAND.COM_QUERY, statement.encode())
        return self._result()

    def rows(self) -> Iterator[tuple[list[bytes], int]]:
        """Yield the rows as they arrive, some at a time, with their size in bytes."""
        while (first := self._packet())[0] != END or len(first) >= FULL_PACKET:
            rows, size = _whole_rows(self._file.peek())
            self._file.read(size)
            yield [first, *rows], len(first) + size
        self.warning_count, self._status = struct.unpack_from("<xHH", first)

    def cut(self) -> None:
        """End the connection, and with it any wait for the server. This is safe on any thread."""
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # TLS's own method would race with a reader.

    def close(self) -> None:
        self._file.close()
        self._log_out()

    def _result(self) -> list[Field]:
        packet = io.BytesIO(self._packet())
        if count := _number(packet):
            return self._fields(count)
        _number(packet)  # the rows affected
        _number(packet)  # the last id inserted
        self._status, self.warning_count = struct.unpack("<HH", packet.read(4))
        return []

    def _fields(self, count: int) -> list[Field]:
        fields = []
        for _ in range(count):
            packet = io.BytesIO(self._packet())
            _, schema, _, table, name, column = _texts(packet, 6)
            fields.append(Field(name, (schema, table, column), *struct.unpack("<xHIBHB", packet.read(11))))
        if fields:
            self._packet()  # the end of the fields
        return fields

    def _send(self, command: int, argument: bytes) -> None:
        payload = bytes([command]) + argument
        for sequence, start in enumerate(range(0, len(payload) + 1, FULL_PACKET)):
            part = payload[start : start + FULL_PACKET]
            self._socket.sendall(struct.pack("<I", len(part) | sequence % 256 << 24) + part)

    def _packet(self) -> bytes:
        parts: list[bytes] = []
        while not parts or len(parts[-1]) == FULL_PACKET:
            parts.append(self._read(int.from_bytes(self._read(4)[:3], "little")))
        packet = b"".join(parts)
        if packet[0] == ERROR:  # A code, then `#` and five characters of SQLSTATE, then the message.
            raise MySQLError(int.from_bytes(packet[1:3], "little"), packet[9:].decode(errors="replace"))
        return packet

    def _read(self, size: int) -> bytes:
        if len(data := self._file.read(size)) < size:
            raise ConnectionError("the server closed the connection")
        return data


def _number(packet: io.BytesIO) -> int:
    """Read a length-encoded integer. The mark for NULL gives 0."""
    [head] = packet.read(1)
    return head if head < NULL else int.from_bytes(packet.read((0, 2, 3, 8)[head - NULL]), "little")


def _texts(packet: io.BytesIO, count: int) -> list[str]:
    return [packet.read(_number(packet)).decode(errors="replace") for _ in range(count)]


def _whole_rows(data: bytes) -> tuple[list[bytes], int]:
    """Return the row packets that lie whole at the start of `data`, and the bytes that they take."""
    rows: list[bytes] = []
    at, size, header = 0, len(data), struct.Struct("<I").unpack_from
    while (start := at + 4) < size and (end := start + (header(data, at)[0] & FULL_PACKET)) <= size:
        if data[start] >= END:
            break
        rows.append(data[start:end])
        at = end
    return rows, at
