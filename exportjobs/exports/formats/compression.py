"""Streams of bytes that are compressed on their way to a file, and that a later process can continue."""

import struct
from collections.abc import Callable
from typing import Any

import zstandard
from isal import isal_zlib

from exportjobs.exports.formats.background import Background

BLOCKS_WAITING = 4  # A frame gives its blocks all at once, and the next frame should be begun while they are written.
GZIP_HEADER = b"\x1f\x8b\x08" + bytes(6) + b"\xff"  # Deflated, with no name, time or operating system.
ZSTD_LAST_BLOCK = b"\x01\x00\x00"  # An empty block that ends a frame (RFC 8878, section 3.1.1.2).

Write = Callable[[bytes], object]


class _Compressor:
    """This base class leaves the bytes as they are."""

    def __init__(self, write: Write, state: Any, resumable: bool) -> None:
        self._out = write

    def write(self, data: bytes) -> None:
        self._out(data)

    def flush(self) -> Any:
        """Write all that is held back, and return the `state` from which another compressor can continue."""
        return []

    def finish(self) -> None:
        pass


class _Zstd(_Compressor):
    """Some readers stop after the first zstd frame, so a file gets a second frame only when it is resumed.

    The resuming process must first end the earlier frame. It cannot know that frame's checksum, so resumable files have
    none.
    """

    def __init__(self, write: Write, state: Any, resumable: bool) -> None:
        self._out, self._has_open_frame = write, False
        self._zstd = zstandard.ZstdCompressor(level=1, write_checksum=not resumable).compressobj()
        if state and state[0]:
            write(ZSTD_LAST_BLOCK)

    def write(self, data: bytes) -> None:
        self._emit(self._zstd.compress(data))

    def flush(self) -> Any:
        self._emit(self._zstd.flush(zstandard.COMPRESSOBJ_FLUSH_BLOCK))
        return [self._has_open_frame]

    def finish(self) -> None:
        self._out(self._zstd.flush())

    def _emit(self, compressed: bytes) -> None:
        self._has_open_frame |= bool(compressed)
        self._out(compressed)


class _Deflate(_Compressor):
    def __init__(self, write: Write, state: Any, resumable: bool) -> None:
        self._out, self._deflate = write, isal_zlib.compressobj(1, wbits=-15)

    def write(self, data: bytes) -> None:
        self._out(self._deflate.compress(data))

    def flush(self) -> Any:
        self._out(self._deflate.flush(isal_zlib.Z_FULL_FLUSH))
        return []

    def finish(self) -> None:
        self._out(self._deflate.flush())


class _Gzip(_Deflate):
    """The file has one member however often it is resumed, since some readers stop after the first."""

    def __init__(self, write: Write, state: Any, resumable: bool) -> None:
        super().__init__(write, state, resumable)
        self._crc: int = state[0] if state else 0
        self._size: int = state[1] if state else 0
        if state is None:
            write(GZIP_HEADER)

    def write(self, data: bytes) -> None:
        self._crc, self._size = isal_zlib.crc32(data, self._crc), self._size + len(data)
        super().write(data)

    def flush(self) -> Any:
        super().flush()
        return [self._crc, self._size]

    def finish(self) -> None:
        super().finish()
        self._out(struct.pack("<2L", self._crc, self._size % 2**32))


_COMPRESSORS = {None: _Compressor, "deflate": _Deflate, "gzip": _Gzip, "zstd": _Zstd}


class Stream:
    """Compresses and writes on a second thread. With the `state` of an earlier stream's `flush`, it continues that."""

    def __init__(self, write: Write, compression: str | None, state: Any = None, resumable: bool = False) -> None:
        self._compressor = _COMPRESSORS[compression](write, state, resumable)
        self._background: Background[bytes] = Background(self._compressor.write, len, BLOCKS_WAITING)
        self.write, self.close = self._background.put, self._background.close

    def flush(self) -> Any:
        self._background.wait()
        return self._compressor.flush()

    def finish(self) -> None:
        self._background.wait()
        self._compressor.finish()
        self.close()
