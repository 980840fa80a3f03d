"""The way from lines of text to the file: joined by polars, then compressed and written on a second thread."""

import io
import queue
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Protocol, TypeVar

import polars as pl
import zstandard
from isal import isal_zlib

BLOCK_BYTES = 3 << 20

T = TypeVar("T")
Write = Callable[[bytes], object]
Piece = tuple[str, pl.Expr]  # a template with one `{}`, and the text that goes there, which is never null


class Compressor(Protocol):
    def compress(self, data: bytes, /) -> bytes: ...
    def flush(self) -> bytes: ...


COMPRESSORS: dict[str, Callable[[], Compressor]] = {
    "deflate": lambda: isal_zlib.compressobj(1, wbits=-15),
    "gzip": lambda: isal_zlib.compressobj(1, wbits=31),
    "zstd": lambda: zstandard.ZstdCompressor(level=1, write_checksum=True).compressobj(),
}


@contextmanager
def stream(write: Write, compression: str | None) -> Iterator[Write]:
    compressor = COMPRESSORS[compression]() if compression else None
    consume: Write = (lambda block: write(compressor.compress(block))) if compressor else write
    with behind(consume) as put:
        yield put
    if compressor:
        write(compressor.flush())


@contextmanager
def behind(consume: Callable[[T], object]) -> Iterator[Callable[[T], None]]:
    """Yield a `consume` that works while its caller makes the next block. An error comes out of a later call."""
    blocks: queue.Queue[T | None] = queue.Queue(1)
    errors: list[BaseException] = []

    def drain() -> None:
        while (block := blocks.get()) is not None:
            try:
                if not errors:
                    consume(block)
            except BaseException as error:
                errors.append(error)

    def put(block: T) -> None:
        if errors:
            raise errors[0]
        blocks.put(block)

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
    """Yield blocks with a line for each row. Markup can far outweigh the values, so it bounds a block's rows."""
    joined = formatted(start, pieces, end + "\n").str.join().cast(pl.Binary)
    markup = sum(len(template) for template, _ in pieces)
    for block in table.iter_slices(max(1, BLOCK_BYTES // (markup + 1))):
        yield block.select(joined).item()
