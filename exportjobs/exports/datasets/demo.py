"""The demo's dataset: a million made-up orders, the same on every machine."""

import fcntl
import json
import sqlite3
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from exportjobs.exports import SqlDataset

ROWS = 1_000_000

_FIRST_NAMES = "Amara Ben Chloé Diego Elif Farah Goran Hana Ivan Jonas Kenji Lucía Mateo Nora Omar Priya"
_LAST_NAMES = "Adeyemi Berg Costa Dubois Evans Fischer García Haddad Ito Jensen Kim Müller Novak O'Neill Patel"
_WORDS: dict[str, Sequence[str | None]] = {
    "customers": [f"{first} {last}" for first in _FIRST_NAMES.split() for last in _LAST_NAMES.split()],
    "countries": ["US", "US", "US", "GB", "GB", "DE", "DE", "FR", "ES", "BR", "IN", "JP", "CA"],
    "statuses": [*["delivered"] * 4, "shipped", "paid", "paid", "pending", "refunded"],
    "notes": [
        *[None] * 3,
        "Leave it with the neighbour if nobody is at home",
        'Ring twice, and ask for "the workshop" at the gate',
        "Second floor, left\nThe lift is out of order",
        "Bitte nicht vor 10 Uhr zustellen, danke schön",
        "Replaces an order that was damaged on its way",
        "午前中に配達してください",
        "Call before delivery; the invoice goes to head office",
        "Please pack each item on its own, without plastic",
    ],
}

_TABLE = """
CREATE TABLE orders (
    id INTEGER PRIMARY KEY, placed_at DATETIME, customer TEXT, email TEXT, country TEXT, status TEXT,
    quantity INTEGER, total DECIMAL(10, 2), weight_kg REAL, gift BOOLEAN, note TEXT
)"""

# `a` and `b` are two linear congruential generators: SQLite's own random() takes no seed.
_FILL = """
WITH RECURSIVE draws(id, a, b) AS (
    SELECT 1, 1103515245, 1664525
    UNION ALL SELECT id + 1, a * 48271 % 2147483647, b * 69621 % 2147483647 FROM draws LIMIT :rows
)
INSERT INTO orders
SELECT
    id, datetime(1704067200 + id * 60 + a % 60, 'unixepoch'), customers.word,
    'customer' || (b % 200003) || '@example.com', countries.word, statuses.word,
    1 + a % 7, (1 + a % 7) * (299 + b % 19997) / 100.0, (50 + a % 24989) / 1000.0, b % 17 = 0, notes.word
FROM draws
CROSS JOIN customers ON customers.rowid = 1 + b % 200003 % :customers
CROSS JOIN countries ON countries.rowid = 1 + b % 200003 % :countries
CROSS JOIN statuses ON statuses.rowid = 1 + a / 64 % :statuses
CROSS JOIN notes ON notes.rowid = 1 + b / 64 % :notes
"""


def demo_dataset(folder: Path) -> SqlDataset:
    """The `orders` dataset, from a file in `folder` that the first caller makes while any others wait."""
    path = folder.resolve() / "demo.db"
    folder.mkdir(parents=True, exist_ok=True)
    with path.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            draft = path.with_suffix(".draft")
            draft.unlink(missing_ok=True)
            write_orders(draft, ROWS)
            draft.rename(path)
    return SqlDataset("orders", source=f"sqlite:///{path}", table="orders", source_timezone="UTC", max_rows=ROWS)


def write_orders(path: Path, rows: int) -> None:
    """Make the table `orders` in a SQLite file."""
    with closing(sqlite3.connect(path)) as connection, connection:
        connection.execute(_TABLE)
        for name, words in _WORDS.items():
            connection.execute(
                f"CREATE TEMP TABLE {name} AS SELECT value AS word FROM json_each(?)", [json.dumps(words)]
            )
        connection.execute(_FILL, {"rows": rows} | {name: len(words) for name, words in _WORDS.items()})
