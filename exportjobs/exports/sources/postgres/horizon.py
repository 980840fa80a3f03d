"""Finding which transactions are open on PostgreSQL, with no privilege.

Any role sees the virtual id of each open transaction, even before it writes, but only its own transactions' start. So
we note the time and the other ids, and wait a moment for them to end. A standby sees only those of the primary's
transactions that have written, and knows the time of the last commit that it has replayed.
"""

import time
from collections.abc import Callable
from datetime import UTC, datetime

from exportjobs.errors import JobError
from exportjobs.exports.sources.source_state import Horizon, Run

WAIT, LOOK_EVERY = 2, 0.05  # seconds
# A subscriber in logical replication does not see a publisher's transactions until they have been committed and sent.
SERVER = """
    SELECT extract(epoch FROM now())::float8 AS now, pg_is_in_recovery() AS is_standby, EXISTS (
        SELECT subname FROM pg_subscription JOIN pg_database d ON d.oid = subdbid AND datname = current_database()
    ) AS is_subscriber
"""
# Autovacuum has no user. A transaction loses its id when it is prepared for a two-phase commit.
OPEN = """
    SELECT virtualxid AS id, extract(epoch FROM xact_start)::float8 AS start
    FROM pg_locks l LEFT JOIN pg_stat_activity a USING (pid)
    WHERE locktype = 'virtualxid' AND virtualxid = virtualtransaction AND pid <> pg_backend_pid()
        AND (a.pid IS NULL OR datname = current_database() AND usesysid IS NOT NULL)
    UNION ALL SELECT NULL, NULL FROM pg_prepared_xacts WHERE database = current_database()
"""
ANY_ID = (0, 2**64 - 1)
REPLAYED = "SELECT extract(epoch FROM pg_last_xact_replay_timestamp())::float8"
# The newest writers are past a snapshot's `xmax`, but `age` counts from the next id, and assigns none.
NEXT_ID = """
    SELECT id + age((id % 4294967296)::text::xid) FROM txid_snapshot_xmax(txid_current_snapshot()) AS id
"""
OLDEST_OPEN_ID = "SELECT txid_snapshot_xmin(txid_current_snapshot())"

Ids = tuple[tuple[int, int], ...]


def find_horizon(run: Run, now: datetime, sleep: Callable[[float], None]) -> Horizon:
    """This must run outside any transaction."""
    [(their_time, is_standby, is_subscriber)] = run(SERVER)
    if is_standby:
        return _standby_horizon(run, now, sleep)._replace(is_replica=True)
    found = run(OPEN)
    hidden = {id for id, start in found if start is None}
    moment = _earliest(now, their_time, *(start for _, start in found if start is not None))

    def still_open() -> Ids:
        ids = {id for id, _ in run(OPEN)}
        return (ANY_ID,) if None in ids else tuple(_as_range(id) for id in sorted(ids & hidden))

    open_ids = _wait_for_none(still_open, sleep) if hidden else ()
    return Horizon(moment, open_ids, "virtual", follows_rows=is_subscriber, is_replica=is_subscriber)


def _standby_horizon(run: Run, now: datetime, sleep: Callable[[float], None]) -> Horizon:
    try:
        [[replayed]] = run(REPLAYED)
    except JobError:  # Aurora's readers lack the function.
        return Horizon(now, follows_rows=True)
    if replayed is None:  # It has replayed no commit since it started.
        return Horizon(None)
    [[next_id]] = run(NEXT_ID)

    def still_open() -> Ids:
        [[oldest]] = run(OLDEST_OPEN_ID)
        return ((oldest, next_id),) if oldest < next_id else ()

    return Horizon(_earliest(now, replayed), _wait_for_none(still_open, sleep), "written")


def _wait_for_none(still_open: Callable[[], Ids], sleep: Callable[[float], None]) -> Ids:
    deadline = time.monotonic() + WAIT
    while (ids := still_open()) and time.monotonic() < deadline:
        sleep(LOOK_EVERY)
    return ids


def _earliest(now: datetime, *seconds: float) -> datetime:
    return min(now, datetime.fromtimestamp(min(seconds), UTC))


def _as_range(virtual_id: str) -> tuple[int, int]:
    backend, number = map(int, virtual_id.split("/"))
    id = backend << 32 | number
    return id, id + 1
