"""The two things that PyMySQL has no call for: describing a statement without running it, and rows left undecoded.

Its own decoding runs Python for every field, and takes ten times as long as the server does. This file alone uses
PyMySQL's private parts.
"""

import socket
import ssl
import struct
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from pymysql.constants import COMMAND
from pymysql.protocol import FieldDescriptorPacket

BUFFER_BYTES = 256 << 10
KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}  # a server that vanishes is noticed in a minute
NOT_A_ROW = 0xFE  # or more, as the first byte of a packet under 16 MB: the end of the rows, or an error

Field = Any  # a `pymysql.protocol.FieldDescriptorPacket`, which has no type hints


class Wire:
    def __init__(self, connection: Any) -> None:
        self._link = connection
        self._socket: socket.socket = self._link._sock
        self.is_encrypted = isinstance(self._socket, ssl.SSLSocket)
        self._link._read_timeout = None  # which bounded the greeting; a statement may take hours
        self._link._rfile.close()
        self._link._rfile = self._file = self._socket.makefile("rb", BUFFER_BYTES)
        for name, value in KEEPALIVE.items():
            with suppress(AttributeError, OSError):  # not on every system, nor on a Unix socket
                self._socket.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)

    def describe(self, statement: str) -> list[Field]:
        self._link._execute_command(COMMAND.COM_STMT_PREPARE, statement)
        handle, columns, parameters = self._link._read_packet().read_struct("<xIHH")
        self._fields(parameters)
        fields = self._fields(columns)
        self._link._execute_command(COMMAND.COM_STMT_CLOSE, struct.pack("<I", handle))
        return fields

    def start(self, statement: str) -> list[Field]:
        """Run a statement, whose rows must then be read."""
        self._link._execute_command(COMMAND.COM_QUERY, statement)
        return self._fields(self._link._read_packet().read_length_encoded_integer())

    def rows(self) -> Iterator[tuple[list[bytes], int]]:
        """The rows as they arrive, some at a time, with their size in bytes."""
        # PyMySQL reads one packet, and so deals with errors, the end, and any row too long for the buffer.
        while not (packet := self._link._read_packet()).is_eof_packet():
            first = packet.get_all_data()
            rows, size = _whole_rows(self._file.peek())
            self._file.read(size)
            self._link._next_seq_id = (self._link._next_seq_id + len(rows)) % 256
            yield [first, *rows], len(first) + size

    def cut(self) -> None:
        """End the connection, and with it any wait for the server. Safe on any thread."""
        with suppress(OSError):
            socket.socket.shutdown(self._socket, socket.SHUT_RDWR)  # TLS's own method would race with a reader

    def _fields(self, count: int) -> list[Field]:
        fields = [self._link._read_packet(FieldDescriptorPacket) for _ in range(count)]
        if fields:
            self._link._read_packet()
        return fields


def _whole_rows(data: bytes) -> tuple[list[bytes], int]:
    """The row packets that lie whole at the start of `data`, and the bytes that they take."""
    rows: list[bytes] = []
    at, size, header = 0, len(data), struct.Struct("<I").unpack_from
    while (start := at + 4) < size and (end := start + (header(data, at)[0] & 0xFFFFFF)) <= size:
        rows.append(data[start:end])
        at = end
    if rows and rows[-1][0] >= NOT_A_ROW:
        at -= 4 + len(rows.pop())
    return rows, at
