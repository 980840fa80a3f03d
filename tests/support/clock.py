"""Setting a store's clock."""

from exportjobs.store.clock import SECOND
from exportjobs.store.db.sqlite import Sqlite


def move_clock(seconds, *managers):
    """From now on these managers see their store's clock that much further ahead."""
    micros = int(seconds * SECOND)
    for jobs in managers:
        database = jobs.store.database
        database.clock = f"({database.clock} + {micros})"
        if isinstance(database, Sqlite):
            database.now = lambda run, now=database.now: now(run) + micros
    for jobs in managers:
        jobs.store.write(lambda tx: None)  # This ends any transaction that has already read the clock.
