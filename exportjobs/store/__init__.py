"""All that is known about every job, as rows in SQLite or PostgreSQL.

Each module holds the statements of one verb or subject, written once for both databases. A function that writes takes
a `Transaction`, and runs through `Store.write`. A function that only reads takes a `Reader`, which is either of those.
"""

from exportjobs.store.record import Record
from exportjobs.store.store import Store
from exportjobs.store.transaction import Reader, Transaction

__all__ = ["Reader", "Record", "Store", "Transaction"]
