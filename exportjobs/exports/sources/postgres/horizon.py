"""Finding a time before which every write has been committed or rolled back, with no privilege.

An ordinary role cannot see when other transactions began. But transaction ids are given out in order, at each one's
first write. So we note the time and the next id, and wait until no lower id is still open. A standby knows the same of
the primary, up to the last commit that it has replayed.
"""

import time
from collections.abc import Callable
from datetime import UTC, datetime

import msgspec

from exportjobs.exports.sources.base import Horizon, OpenWriters
from exportjobs.exports.sources.postgres.wire import Wire

WAIT, LOOK_EVERY = 2, 0.05  # seconds
NOW = """
    SELECT extract(epoch FROM CASE WHEN pg_is_in_recovery() THEN pg_last_xact_replay_timestamp() ELSE now() END)::float8
"""
# The newest writers are past a snapshot's `xmax`, but `age` counts from the next id, and assigns none.
NEXT_ID = """
    SELECT id + age((id % 4294967296)::text::xid) FROM txid_snapshot_xmax(txid_current_snapshot()) AS id
"""
OLDEST_OPEN_ID = "SELECT txid_snapshot_xmin(txid_current_snapshot())"
# The transactions of a publisher in logical replication are not seen here until they have been committed and sent.
SUBSCRIPTIONS = """
    SELECT count(*) FROM pg_subscription JOIN pg_database d ON d.oid = subdbid AND datname = current_database()
"""


def find_horizon(wire: Wire, now: datetime, earlier: OpenWriters | None, sleep: Callable[[float], None]) -> Horizon:
    """`earlier` are the writers that outlasted an earlier export's wait. This must run outside any transaction."""

    def number(query: str) -> float:
        result = wire.run(query)
        assert result is not None
        found: float = msgspec.json.decode(result.get_value(0, 0) or b"0")
        return found

    if not (their_time := number(NOW)):  # A standby has replayed no commit since it started.
        return Horizon(None)
    writers = OpenWriters(min(now, datetime.fromtimestamp(their_time, UTC)), int(number(NEXT_ID)))
    may_lag = bool(number(SUBSCRIPTIONS))
    deadline = time.monotonic() + WAIT
    while (oldest := number(OLDEST_OPEN_ID)) < writers.below:
        if time.monotonic() > deadline:
            if earlier and oldest >= earlier.below:
                return Horizon(earlier.moment, writers, may_lag)
            # The earlier ones will end first, unless their ids are another server's, and so ahead of ours.
            return Horizon(None, earlier if earlier and earlier.below <= writers.below else writers)
        sleep(LOOK_EVERY)
    return Horizon(writers.moment, may_lag=may_lag)
