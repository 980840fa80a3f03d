"""Finding how far the commits have come on MySQL or MariaDB, with only SELECT.

Such a user cannot list the open transactions, but can read the rows that they have written, under READ UNCOMMITTED.
"""

from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from exportjobs.exports.sources.source_state import Horizon, Run

SERVER = "SELECT CAST(UTC_TIMESTAMP(6) AS CHAR), @@read_only OR @@innodb_read_only"
REPLICATION = (
    "SHOW GLOBAL STATUS WHERE Variable_name IN ('Slaves_running', 'wsrep_ready') AND Value NOT IN ('0', 'OFF')"
)
BUCKETS = 4096
MOST_ROWS = 200_000  # No more rows than this are compared one by one.


def find_horizon(run: Run, now: datetime) -> Horizon:
    [(their_time, is_read_only)] = run(SERVER)
    is_replica = bool(int(is_read_only) or run(REPLICATION))
    moment = min(now, datetime.fromisoformat(their_time).replace(tzinfo=UTC))
    return Horizon(moment, follows_rows=is_replica, is_replica=is_replica)


def stamp_and_checksum(stamp: str, cells: Sequence[str]) -> list[str]:
    """Return the expressions that `oldest_uncommitted` needs, given the SQL of a row's stamp and of its values."""
    sums = ", ".join(f"COALESCE(CRC32(CAST({cell} AS BINARY)), '')" for cell in [stamp, *cells])
    return [f"{stamp} AS stamp", f"CRC32(CONCAT_WS(',', {sums})) AS checksum"]


def oldest_uncommitted(run: Run, rows: str) -> str | None:
    """Return the oldest stamp of a row that has been written, and that a later snapshot may lack.

    `rows` is a statement that selects `stamp_and_checksum`. This must run outside any transaction. The server sums
    the rows in buckets, so that only the few buckets that differ have to be sent.
    """
    bucket, source = f"MOD(checksum, {BUCKETS})", f"({rows}) AS stamped"
    committed, written = _both_ways(run, f"SELECT {bucket}, COUNT(*), SUM(checksum) FROM {source} GROUP BY 1")
    if not (differing := ", ".join(str(number) for number, _, _ in written - committed)):
        return None
    committed, written = _both_ways(
        run,
        f"SELECT CAST(stamp AS CHAR), checksum FROM {source} WHERE {bucket} IN ({differing})"
        f" ORDER BY stamp, checksum LIMIT {MOST_ROWS}",
    )
    stamps: list[str] = [stamp for stamp, _ in written - committed]
    if written.total() == MOST_ROWS:  # Any row after these may be uncommitted.
        stamps.append(max(written)[0])
    return min(stamps, default=None)


def _both_ways(run: Run, query: str) -> list[Counter[tuple[Any, ...]]]:
    """Return a query's committed rows, and then the rows as open transactions have left them."""
    found = []
    for level in ("READ COMMITTED", "READ UNCOMMITTED"):
        run(f"SET TRANSACTION ISOLATION LEVEL {level}")
        run("START TRANSACTION READ ONLY")
        found.append(Counter(map(tuple, run(query))))
        run("COMMIT")
    return found
