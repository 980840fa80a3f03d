"""The export request. `datasets/request_checks.py` makes one from what a caller sent."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta

from exportjobs.exports.model.filters import Filter
from exportjobs.exports.model.options import Options

MOST_ROWS = 2**63 - 1  # Every database takes a LIMIT of up to this.
MOST_PART_MB = 100_000
MAX_COLUMNS = 4096
MAX_FILTERS = 100
UNCOMPRESSED = "none"  # It turns off a dataset's default compression, for clients that cannot send a null.
MAX_SORT_KEYS = 16
UNSORTABLE = "cannot be used: a column of JSON or arrays has no order"

_PartSize = Annotated[
    int, Meta(ge=1, le=MOST_PART_MB, description="Split the result into files of about this many MiB.")
]
_OrderBy = Annotated[
    list[str], Meta(max_length=MAX_SORT_KEYS, description='Columns to sort by, such as "total desc". NULLs come last.')
]
_Since = Annotated[str, Meta(description="An earlier job's next_since, for only the rows changed since.")]


class ExportRequest(msgspec.Struct, frozen=True, kw_only=True, omit_defaults=True, forbid_unknown_fields=True):
    """What to export, and how. Every field is optional."""

    format: str = "csv"
    compression: str | None = None
    rows: Annotated[int, Meta(ge=1, description="At most this many rows, counted after filtering.")] | None = None
    params: dict[str, Any] = {}
    columns: Annotated[list[str], Meta(min_length=1, max_length=MAX_COLUMNS)] | None = None
    where: Annotated[dict[str, Filter], Meta(max_length=MAX_FILTERS)] = {}
    order_by: _OrderBy = []
    options: Options = Options()
    part_mb: _PartSize | None = None
    since: _Since | None = None
    with_keys: Annotated[bool, Meta(description="Add a file of every present key, to find deleted rows.")] = False

    @property
    def dialect(self) -> str | None:
        """The database whose loader the file is for."""
        return self.options.dialect if self.format == "csv" else None

    @property
    def sort_keys(self) -> list[tuple[str, bool]]:
        """Each column of `order_by`, and whether it descends."""
        return list(map(sort_key, self.order_by))

    @property
    def names_columns(self) -> bool:
        return bool(self.columns or self.where or self.order_by)


def sort_key(term: str) -> tuple[str, bool]:
    """Split a term such as `total desc` into its column and whether it descends."""
    name, _, direction = term.rpartition(" ")
    return (name, direction.lower() == "desc") if name and direction.lower() in ("asc", "desc") else (term, False)
