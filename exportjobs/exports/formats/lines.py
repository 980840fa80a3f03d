"""What the formats that are made of lines of text share."""

from collections.abc import Iterator, Sequence
from typing import Any

import polars as pl

from exportjobs.exports.formats.base import Target, Writer
from exportjobs.exports.formats.compression import Stream
from exportjobs.exports.model.columns import LONG_CELL_BYTES, SourceColumn

# Lines are made in batches with this many bytes of markup. Smaller batches are slow for wide tables.
MARKUP_BYTES = 3 << 20
BLOCK_BYTES = 1 << 20  # They leave polars in smaller blocks, which are copied several times on the way to the file.
CELL_BYTES = 32  # The most by which the text of a number or a time, with its punctuation, exceeds its size in a frame.

Piece = tuple[str, pl.Expr]  # A template with one `{}`, and the text that goes there, which is never null.


class LineWriter(Writer):
    """A format in which each row is a line, and which may be compressed."""

    def __init__(self, target: Target, columns: tuple[SourceColumn, ...], state: Any = None) -> None:
        super().__init__(target, columns, state)
        self.stream = Stream(target.file.write, target.compression, state, target.resumable)

    def finish(self) -> None:
        self.stream.finish()

    def close(self) -> None:
        self.stream.close()

    def size(self) -> int:
        self.stream.flush()
        return self.target.file.tell()

    def checkpoint(self) -> Any:
        return self.stream.flush()


def formatted(start: str, pieces: Sequence[Piece], end: str) -> pl.Expr:
    return pl.format(start + "".join(template for template, _ in pieces) + end, *(text for _, text in pieces))


def lines(table: pl.DataFrame, start: str, pieces: Sequence[Piece], end: str) -> Iterator[bytes]:
    """Yield blocks with a line for each row. Markup can far outweigh the values, so it bounds a batch's rows."""
    if table.estimated_size() > LONG_CELL_BYTES * table.height * len(pieces) > 0:
        yield from _long_lines(table, start, pieces, end)
        return
    line, joined = formatted(start, pieces, end + "\n"), pl.first().str.join().cast(pl.Binary)
    markup = sum(len(template) for template, _ in pieces)
    for batch in table.iter_slices(max(1, MARKUP_BYTES // (markup + 1))):
        texts = batch.select(line)
        for block in texts.iter_slices(max(1, texts.height * BLOCK_BYTES // int(texts.estimated_size()))):
            yield block.select(joined).item()


def _long_lines(table: pl.DataFrame, start: str, pieces: Sequence[Piece], end: str) -> Iterator[bytes]:
    markup = start + "".join(template for template, _ in pieces) + end + "\n"
    line = markup.replace("%", "%%").format(*["%s"] * len(pieces)).encode()
    texts = table.select(text.cast(pl.String).cast(pl.Binary).alias(str(at)) for at, (_, text) in enumerate(pieces))
    for block in texts.iter_slices(max(1, table.height * BLOCK_BYTES // int(table.estimated_size()))):
        yield b"".join([line % row for row in block.rows()])
