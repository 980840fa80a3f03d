"""The way from lines of text to the file: joined by polars, then compressed and written on a second thread."""

import io
import queue
import struct
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import polars as pl
import zstandard
from isal import isal_zlib

from exportjobs.exports.formats import Pause
from exportjobs.exports.model.frames import OVERSIZE_BYTES

MARKUP_BYTES = 3 << 20  # Lines are made in batches with this much markup, since each batch has a cost for each column.
BLOCK_BYTES = 1 << 20  # They leave polars in smaller blocks, which are copied several times on the way to the file.
BLOCKS_WAITING = 4  # A frame gives its blocks all at once, and the next should be begun while they are written.
GZIP_HEADER = b"\x1f\x8b\x08" + bytes(6) + b"\xff"  # Deflated, with no name, time or operating system.

T = TypeVar("T")
Write = Callable[[bytes], object]
Piece = tuple[str, pl.Expr]  # a template with one `{}`, and the text that goes there, which is never null


class _Compressor:
    """This one leaves the bytes as they are. `state` is what an earlier one's `pause` gave, if the file has begun."""

    def __init__(self, write: Write, state: Any) -> None:
        self._out = write

    def write(self, data: bytes) -> None:
        self._out(data)

    def finish(self) -> None:
        pass

    def pause(self) -> Any:
        self.finish()
        return []


class _Zstd(_Compressor):
    """A new compressor cannot go on with a frame, so a pause ends one. A file may hold any number of them."""

    def __init__(self, write: Write, state: Any) -> None:
        self._out, self._zstd = write, zstandard.ZstdCompressor(level=1, write_checksum=True).compressobj()

    def write(self, data: bytes) -> None:
        self._out(self._zstd.compress(data))

    def finish(self) -> None:
        self._out(self._zstd.flush())


class _Deflate(_Compressor):
    def __init__(self, write: Write, state: Any) -> None:
        self._out, self._deflate = write, isal_zlib.compressobj(1, wbits=-15)

    def write(self, data: bytes) -> None:
        self._out(self._deflate.compress(data))

    def finish(self) -> None:
        self._out(self._deflate.flush())

    def pause(self) -> Any:
        self._out(self._deflate.flush(isal_zlib.Z_FULL_FLUSH))
        return []


class _Gzip(_Deflate):
    """The file has one member however often it is paused, since some readers stop after the first."""

    def __init__(self, write: Write, state: Any) -> None:
        super().__init__(write, state)
        self._crc: int = state[0] if state else 0
        self._size: int = state[1] if state else 0
        if state is None:
            write(GZIP_HEADER)

    def write(self, data: bytes) -> None:
        self._crc, self._size = isal_zlib.crc32(data, self._crc), self._size + len(data)
        super().write(data)

    def finish(self) -> None:
        super().finish()
        self._out(struct.pack("<2L", self._crc, self._size % 2**32))

    def pause(self) -> Any:
        super().pause()
        return [self._crc, self._size]


COMPRESSORS = {None: _Compressor, "deflate": _Deflate, "gzip": _Gzip, "zstd": _Zstd}


@contextmanager
def stream(write: Write, compression: str | None, pause: Pause | None = None) -> Iterator[Write]:
    compressor = COMPRESSORS[compression](write, pause and pause.state)
    with behind(compressor.write, len, BLOCKS_WAITING) as put:
        yield put
    if pause and pause.wanted:
        pause.state = compressor.pause()
    else:
        compressor.finish()


@contextmanager
def behind(consume: Callable[[T], object], size: Callable[[T], float], depth: int = 1) -> Iterator[Callable[[T], None]]:
    """Yield a `consume` that works while its caller makes the next block. An error comes out of a later call."""
    blocks: queue.Queue[T | None] = queue.Queue(depth)
    errors: list[BaseException] = []

    def drain() -> None:
        while (block := blocks.get()) is not None:
            try:
                if not errors:
                    consume(block)
            except BaseException as error:
                errors.append(error)
            del block
            blocks.task_done()

    def put(block: T) -> None:
        if errors:
            raise errors[0]
        blocks.put(block)
        if size(block) > OVERSIZE_BYTES:
            blocks.join()

    # Not an executor: those refuse work once the interpreter is exiting, when running jobs still have their deadline.
    thread = threading.Thread(target=drain, name="exportjobs-write", daemon=True)
    thread.start()
    try:
        yield put
    finally:
        blocks.put(None)
        thread.join()
    if errors:
        raise errors[0]


def delimited(table: pl.DataFrame, **options: Any) -> bytes:
    buffer = io.BytesIO()
    table.write_csv(buffer, include_header=False, **options)
    return buffer.getvalue()


def formatted(start: str, pieces: Sequence[Piece], end: str) -> pl.Expr:
    return pl.format(start + "".join(template for template, _ in pieces) + end, *(text for _, text in pieces))


def lines(table: pl.DataFrame, start: str, pieces: Sequence[Piece], end: str) -> Iterator[bytes]:
    """Yield blocks with a line for each row. Markup can far outweigh the values, so it bounds a batch's rows."""
    line, joined = formatted(start, pieces, end + "\n"), pl.first().str.join().cast(pl.Binary)
    markup = sum(len(template) for template, _ in pieces)
    for batch in table.iter_slices(max(1, MARKUP_BYTES // (markup + 1))):
        texts = batch.select(line)
        for block in texts.iter_slices(max(1, texts.height * BLOCK_BYTES // int(texts.estimated_size()))):
            yield block.select(joined).item()
