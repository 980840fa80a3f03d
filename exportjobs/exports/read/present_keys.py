"""`with_keys`: the statement for every key that is present, by which a reader finds the rows that were deleted."""

from collections.abc import Sequence
from dataclasses import replace

from exportjobs.errors import invalid
from exportjobs.exports.model.columns import column_named
from exportjobs.exports.sql.select import Select


def select_keys(select: Select, key: Sequence[str]) -> Select:
    """Return the statement for the keys of all the rows that pass the request's filter, in no order.

    The key must be exported. Otherwise a reader could not match it, and it might be a column that callers may not see.
    """
    if not key:
        raise invalid("with_keys", "needs a key: give the dataset resume_by, or use a table that has a primary key")
    columns = tuple(filter(None, (column_named(name, select.available) for name in key)))
    if len(columns) < len(key) or any(column not in select.columns for column in columns):
        raise invalid("with_keys", f"needs the key among the exported columns: {', '.join(key)}")
    return replace(select, columns=columns, order=(), requested_keys=0, limit=None, for_csv=False)
