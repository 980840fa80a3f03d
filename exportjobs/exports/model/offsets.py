"""A zone's offsets from UTC as a table, for a database that is to write zoned times just as we would."""

from datetime import datetime
from typing import NamedTuple

import polars as pl

from exportjobs.exports.model.fields import LAST_KNOWN_YEAR, with_offset

START, END = datetime(1900, 1, 1), datetime(LAST_KNOWN_YEAR + 1, 1, 1)
DAY = 86_400  # No zone has changed its offset twice within so many seconds.


class Period(NamedTuple):
    start: datetime  # In UTC.
    seconds: int
    suffix: str


def periods(timezone: str) -> list[Period]:
    """Return the periods from `START` to `END` in each of which the zone has one offset."""

    def offsets(epochs: pl.Series) -> pl.Series:
        clocks = (epochs * 1000).cast(pl.Datetime("ms", "UTC")).dt.convert_time_zone(timezone)
        return clocks.dt.replace_time_zone(None).dt.epoch("s") - epochs

    first, end = pl.Series([START, END]).dt.epoch("s")
    days = pl.int_range(first, end + 1, DAY, eager=True)
    # Each change lies after `before`, and no later than `after`. All of them are bisected together.
    after = days.filter(offsets(days).diff().fill_null(0) != 0)
    before, wanted = after - DAY, offsets(after)
    for _ in range(DAY.bit_length()):
        middle = (before + after + 1) // 2
        has_changed = offsets(middle) == wanted
        before, after = before.zip_with(has_changed, middle), middle.zip_with(has_changed, after)
    starts = days.head(1).append(after.filter(after < end))
    table = pl.DataFrame({"start": (starts * 1000).cast(pl.Datetime("ms")), "seconds": offsets(starts)})
    return [Period(*row) for row in table.with_columns(suffix=with_offset(pl.lit(""), pl.col("seconds"))).iter_rows()]
