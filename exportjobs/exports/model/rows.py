"""What a dataset's read gives to the stages that write. This module loads no polars."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, NamedTuple

from exportjobs.exports.model.columns import SourceColumn

if TYPE_CHECKING:
    from exportjobs.exports.model.frames import Frame

ReadKeys = Callable[[], AbstractContextManager["Rows"]]


class Rows(NamedTuple):
    """A read that is under way."""

    columns: Sequence[SourceColumn]
    frames: Iterator["Frame"]
    estimate: int | None
    # A digest of the database, role and definitions that are read. A file is resumed only while it stays the same.
    source_identity: str = ""
    # With `with_keys`, this reads every key from the same snapshot. Call it once all the frames have been drawn.
    present_keys: ReadKeys | None = None
