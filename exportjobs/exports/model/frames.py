"""The typed frames that every source yields and every format consumes."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import polars as pl

from exportjobs.exports.model.columns import SourceColumn

OVERSIZE_BYTES = 16 << 20  # Only very long values make a block this large, and no other is made while it is in memory.


@dataclass(frozen=True)
class Frame:
    """A block of rows, bounded in bytes.

    `values` has one series for each of `columns`, under its name. A series comes in either of two forms, whichever
    is cheaper for the source; the form may change from frame to frame.

    | Kind        | Native form                     | Text form (`pl.String`)                                     |
    |-------------|---------------------------------|-------------------------------------------------------------|
    | integer     | Int64, or UInt64 if `unsigned`  | digits                                                      |
    | decimal     | none                            | exact digits with no exponent, `NaN`, `Infinity`, `-Infinity` |
    | float       | Float64                         | digits that read back equal, `NaN`, `Infinity`, `-Infinity` |
    | boolean     | Boolean                         | `true`, `false`                                             |
    | date        | Date                            | `2026-01-31`, in the years 1 to 9999                        |
    | time        | Time                            | `12:00:00`, with up to six digits of fraction               |
    | timestamp   | Datetime("us")                  | `2026-01-31T12:00:00`, with up to six digits of fraction    |
    | timestamptz | Datetime("us", "UTC")           | the same in UTC, followed by `+00:00`                       |
    | json        | none                            | valid JSON text, with any white space                       |
    | bytes       | Binary                          | base64                                                      |
    | text        | none                            | the text                                                    |

    A value that its column's kind cannot hold (an `infinity` date, a word in an integer column) is null in `values`
    and stands as text, at the same row, in that column's series of `misfits`, which is null elsewhere.

    Python rows declare no types, so their columns are described afresh by each frame: a column that has been all null
    may take any kind, and an integer column may become float or decimal. Their integers may have any number of digits.
    """

    columns: tuple[SourceColumn, ...]
    values: pl.DataFrame
    misfits: dict[str, pl.Series] = field(default_factory=dict)
    bad_bytes: int = 0  # How many bytes of its text were not UTF-8, and are written as escapes.
    keys: "Frame | None" = None  # The `resume_by` columns, as the source holds them.

    @property
    def height(self) -> int:
        return self.values.height

    @property
    def size(self) -> float:
        """About how many bytes the values take."""
        return self.values.estimated_size() + sum(series.estimated_size() for series in self.misfits.values())

    def only(self, positions: Sequence[int]) -> "Frame":
        """Return a frame of the columns at these positions, which must be in order."""
        columns = tuple(self.columns[position] for position in positions)
        return replace(
            self,
            columns=columns,
            values=pl.DataFrame([self.values.to_series(position) for position in positions]),
            misfits={column.name: self.misfits[column.name] for column in columns if column.name in self.misfits},
        )

    def with_keys(self, keys: "Frame") -> "Frame":
        return replace(self, keys=keys)

    def slice(self, start: int, length: int | None = None) -> "Frame":
        misfits = {name: series.slice(start, length) for name, series in self.misfits.items()}
        return replace(
            self,
            values=self.values.slice(start, length),
            misfits={name: series for name, series in misfits.items() if series.count()},
            bad_bytes=0 if start else self.bad_bytes,
            keys=self.keys and self.keys.slice(start, length),
        )
