"""A zip archive written front to back. `zipfile` cannot use isal, which deflates several times faster."""

import struct
from contextlib import closing
from dataclasses import dataclass
from datetime import datetime

from isal import isal_zlib

from exportjobs.exports.formats.compression import Stream, Write

MAX_32 = 0xFFFFFFFF
SIZES_FOLLOW_DATA, UTF8_NAME, DEFLATED = 0x08, 0x800, 8
UNIX, FILE_MODE = 3, 0o100644  # If an archive says that DOS made it, unzip does not read its names as UTF-8.
EARLIEST = datetime(1980, 1, 1)  # With a fixed date, the same rows give the same file.


@dataclass
class _Entry:
    path: bytes
    shared_fields: bytes  # The flags, method, time and date, which its header and the directory both hold.
    header_offset: int
    data_offset: int
    stream: Stream
    crc: int = 0
    size: int = 0


class Archive:
    """An entry, and the archive, may be of any size. ZIP64's fields are used only where a number needs them.

    An entry's size is not known when its header is written, so past 4 GiB only the descriptor after its data and the
    directory say so. Go and Java write large entries in the same way.
    """

    def __init__(self, write: Write, modified: datetime = EARLIEST) -> None:
        self._out = write
        self._offset = 0
        self._directory: list[bytes] = []
        self._entry: _Entry | None = None
        self._time = modified.hour << 11 | modified.minute << 5 | modified.second // 2
        self._date = (modified.year - EARLIEST.year) << 9 | modified.month << 5 | modified.day

    def add(self, name: str, data: bytes) -> None:
        with closing(self):
            self.begin_entry(name)
            self.write(data)
            self.end_entry()

    def begin_entry(self, name: str) -> None:
        path, offset = name.encode(), self._offset
        flags = SIZES_FOLLOW_DATA | (0 if name.isascii() else UTF8_NAME)
        shared = struct.pack("<4H", flags, DEFLATED, self._time, self._date)
        self._write(b"PK\3\4" + struct.pack("<H8s12xHH", 20, shared, len(path), 0) + path)
        self._entry = _Entry(path, shared, offset, self._offset, Stream(self._write, "deflate"))

    def write(self, block: bytes) -> None:
        """Add to the entry that is open."""
        entry = self._entry
        assert entry
        entry.crc, entry.size = isal_zlib.crc32(block, entry.crc), entry.size + len(block)
        entry.stream.write(block)

    def flush(self) -> None:
        if self._entry:
            self._entry.stream.flush()

    def close(self) -> None:
        """Stop the thread of an entry that an error has left open."""
        if self._entry:
            self._entry.stream.close()

    def end_entry(self) -> None:
        entry = self._entry
        assert entry
        entry.stream.finish()
        self._entry = None
        path, shared, offset, crc, size = entry.path, entry.shared_fields, entry.header_offset, entry.crc, entry.size
        packed = self._offset - entry.data_offset
        self._write(b"PK\7\x08" + struct.pack("<LQQ" if max(packed, size) >= MAX_32 else "<3L", crc, packed, size))
        large = [number for number in (size, packed, offset) if number >= MAX_32]
        version, extra = (45, struct.pack(f"<HH{len(large)}Q", 1, 8 * len(large), *large)) if large else (20, b"")
        sums = struct.pack("<3L", crc, min(packed, MAX_32), min(size, MAX_32))
        fields = (version, UNIX, version, shared, sums, len(path), len(extra), FILE_MODE << 16, min(offset, MAX_32))
        self._directory.append(b"PK\1\2" + struct.pack("<BBH8s12sHH6xLL", *fields) + path + extra)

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
