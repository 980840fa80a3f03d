"""A clock that tests move, and a consumer of incremental exports."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

from exportjobs import SqlDataset, testing
from tests.support.readers import read

OVERLAP = 300


class Clock:
    """The time for both the writers and the service. A cursor follows the earlier of this and the server's."""

    def __init__(self):
        self.now = datetime(2024, 10, 26, 23, 0, 0, 500_000, UTC)  # Two hours later, Europe's clocks go back.

    def advance(self, **time):
        self.now += timedelta(**time)

    def stamp(self, zone="UTC"):
        return f"{self.now.astimezone(ZoneInfo(zone)):%Y-%m-%d %H:%M:%S}"


class Follower:
    """Applies each increment to its own copy of the rows."""

    def __init__(self, url, changed_by="at", table="t", **options):
        self.dataset = SqlDataset("t", source=url, table=table, changed_by=changed_by, **options)
        self.copy, self.since = {}, None

    def pull(self, **request):
        result = testing.run(self.dataset, {"since": self.since, "columns": ["id", "v"], **request})
        rows = {int(id): int(v) for id, v in read("csv", result.content)[1:]}
        self.copy, self.since, self.job = self.copy | rows, result.job.next_since, result.job
        self.warnings = [warning.code for warning in self.job.warnings]
        return sorted(rows)
