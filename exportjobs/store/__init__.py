"""Job rows in SQLite or PostgreSQL: each statement is written once, over a thin dialect."""

from exportjobs.store.batch import Batch
from exportjobs.store.record import Record
from exportjobs.store.store import Store

__all__ = ["Batch", "Record", "Store"]
