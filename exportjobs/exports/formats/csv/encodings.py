"""`options.encoding`: CSV in another encoding than UTF-8, which fails rather than replace a character."""

import polars as pl

from exportjobs.errors import JobError
from exportjobs.exports.model.fields import unpack
from exportjobs.exports.model.frames import Frame


def encoded(text: str, codec: str) -> bytes | None:
    """Return None if the text would not read back the same. Some codecs write a look-alike, as Shift JIS does for ¥."""
    try:
        data = text.encode(codec)
        return data if data.decode(codec) == text else None
    except UnicodeError:
        return None


def not_encodable(text: str, codec: str, frame: Frame, first_row: int | None) -> JobError:
    """Return the error for text that was made from this frame. The header is a frame with no `first_row`."""
    lacking = [char for char in set(text) if encoded(char, codec) is None]
    table, fields = unpack(frame)
    cells = table.select(field.text("UTC").alias(field.key) for field in fields)
    firsts = cells.select(pl.all().str.contains_any(lacking).arg_true().first()).row(0) if lacking else ()
    if not (places := [(row, position) for position, row in enumerate(firsts) if row is not None]):
        return JobError(f"the file cannot be written in {codec}; use utf-8", code="not_encodable")
    row, position = min(places)
    char = next(char for char in cells.item(row, position) if char in lacking)
    place = "the header" if first_row is None else f"row {first_row + row:,}"
    return JobError(
        f"{place}, column {frame.columns[position].name[:100]!r} has {char!r} (U+{ord(char):04X}), which {codec} lacks;"
        " choose another encoding, such as utf-8",
        code="not_encodable",
    )
