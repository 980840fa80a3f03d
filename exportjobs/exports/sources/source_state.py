"""What a database tells a cursor or a resumed file: which source it is, and how far its commits have come."""

import re
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime
from typing import Any, NamedTuple

STAMP_CURE = (
    "must be a timestamp or a date; for a number, have a query select it as a time, as SQLite's "
    "datetime(at / 1000, 'unixepoch') does for milliseconds"
)

Run = Callable[[str], Sequence[Sequence[Any]]]  # It runs one of our own statements, and returns the rows.


class Identity(NamedTuple):
    """What decides a relation's rows, apart from the data in its tables. A password is no part of it."""

    definition: object = None  # The database, schema and role, and the definitions of the tables and views.
    version: object = None  # When this changes, rows may have come with old stamps, as by a view's refresh.
    has_remote_tables: bool = False  # Some tables are in another database, whose transactions cannot be seen.
    hidden_view: str | None = None  # A view whose definition the user may not read, so that a change would not show.


class Horizon(NamedTuple):
    """How far a database's commits have come. A snapshot that is taken afterwards holds all of them.

    Every transaction that began before `moment` has ended, apart from those in `open_ids`.
    """

    moment: datetime | None  # None if no such time is known.
    open_ids: tuple[tuple[int, int], ...] = ()  # Each pair is a first id, and the id after the last.
    id_kind: str = ""  # Ids of different kinds cannot be compared.
    follows_rows: bool = False  # If so, commits are known to be complete only up to the newest visible row.
    is_replica: bool = False  # The rows may be written on another server, whose open transactions cannot all be seen.


def mentioned(names: Iterable[str], sql: str) -> list[str]:
    """Return the names that occur in some SQL. Each table that the SQL names is among them, however it is quoted."""

    def bare(text: str) -> str:
        return re.sub("[\"'`]", " ", text).casefold()

    text = " ".join(bare(sql).split())
    patterns = {name: " ".join(bare(name).split()) for name in names}
    return [name for name, word in patterns.items() if word in text and re.search(_whole(word), text)]


def _whole(word: str) -> str:
    return rf"(?<!\w){re.escape(word)}(?!\w)"
