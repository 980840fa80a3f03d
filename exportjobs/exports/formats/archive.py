"""A zip archive written front to back. `zipfile` cannot use isal, which deflates several times faster."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager

from isal import isal_zlib

from exportjobs.exports.formats.streams import Write, stream

MAX_32 = 0xFFFFFFFF
# Sizes follow the data; deflated; dated 1980-01-01, so that the same rows give the same file.
FLAGS_TO_DATE = struct.pack("<4H", 0x08, 8, 0, 0x21)


class Archive:
    """Each entry must stay under 4 GiB: a larger one has to say so before its data, in a way that spreadsheet programs
    disagree on. The archive as a whole may be any size."""

    def __init__(self, write: Write) -> None:
        self._out = write
        self._offset = 0
        self._directory: list[bytes] = []

    @contextmanager
    def entry(self, name: str) -> Iterator[Write]:
        path, offset, crc, size = name.encode(), self._offset, 0, 0
        self._write(b"PK\3\4" + struct.pack("<H8s12xHH", 20, FLAGS_TO_DATE, len(path), 0) + path)
        start = self._offset

        def write(block: bytes) -> None:
            nonlocal crc, size
            crc, size = isal_zlib.crc32(block, crc), size + len(block)
            deflate(block)

        with stream(self._write, "deflate") as deflate:
            yield write
        sums = struct.pack("<3L", crc, self._offset - start, size)
        self._write(b"PK\7\x08" + sums)
        version, extra = (20, b"") if offset < MAX_32 else (45, struct.pack("<HHQ", 1, 8, offset))
        fields = (version, version, FLAGS_TO_DATE, sums, len(path), len(extra), min(offset, MAX_32))
        self._directory.append(b"PK\1\2" + struct.pack("<HH8s12sHH10xL", *fields) + path + extra)

    def finish(self) -> None:
        start, count = self._offset, len(self._directory)
        self._write(b"".join(self._directory))
        end, size = self._offset, self._offset - start
        if start >= MAX_32:
            self._write(b"PK\6\6" + struct.pack("<QHH8x4Q", 44, 45, 45, count, count, size, start))
            self._write(b"PK\6\7" + struct.pack("<4xQL", end, 1))
        self._write(b"PK\5\6" + struct.pack("<4xHHLL2x", count, count, size, min(start, MAX_32)))

    def _write(self, data: bytes) -> None:
        self._out(data)
        self._offset += len(data)
