"""Cron lines. This module is loaded only by a service that has schedules."""

import re
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from cronsim import CronSim, CronSimError

from exportjobs.errors import ConfigError
from exportjobs.store.clock import to_datetime, to_micros

_NICKNAMES = {
    "@hourly": "0 * * * *",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@weekly": "0 0 * * 0",
    "@monthly": "0 0 1 * *",
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
}
_UNTIL_SUNDAY = re.compile(r"\b(mon|tue|wed|thu|fri|sat|[1-6])-(?:sun|0)\b", re.IGNORECASE)


class Cron:
    """When a schedule ticks. cronsim finds the times on the wall clock, and `_moments` places them in the zone."""

    def __init__(self, line: str, timezone: str) -> None:
        self.line, self.timezone = " ".join(str(line).split()), timezone
        try:
            self._zone = ZoneInfo(timezone)
        except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
            raise ConfigError(f"no timezone {timezone!r}; use a name such as 'Europe/Paris'") from None
        times, _, weekdays = _NICKNAMES.get(self.line.lower(), self.line).rpartition(" ")
        self._fields = f"{times} " + _UNTIL_SUNDAY.sub(r"\1-7", weekdays)  # To cronsim, `sun` is 0 and starts the week.
        try:
            self._every_hour = len(CronSim(self._fields, to_datetime(0)).hours) == 24
        except CronSimError as error:
            raise ConfigError(f"the cron line {self.line!r} is wrong: {str(error).lower()}") from None
        self.next_after(0)

    def next_after(self, micros: int) -> int:
        local = to_datetime(micros).astimezone(self._zone)
        wall = local.replace(tzinfo=None)
        # In an hour that is about to be repeated, the next tick may be at an earlier time on the clock.
        repeated = local.replace(fold=1).astimezone(UTC) - local.astimezone(UTC)
        return min(self._first_after(micros, start) for start in {wall, wall - repeated})

    def _first_after(self, micros: int, start: datetime) -> int:
        for wall in CronSim(self._fields, start):
            for moment in self._moments(wall):
                if moment > micros:
                    return moment
        raise ConfigError(f"the cron line {self.line!r} never ticks")

    def _moments(self, wall: datetime) -> list[int]:
        """A line for every hour ticks whenever the clock shows its time. Any other ticks once for each of its times:
        at the first of two if the clocks go back, and at the end of the gap if they go forward."""
        if self._every_hour:
            return self._shown_at(wall)
        while not (moments := self._shown_at(wall)):
            wall = wall.replace(second=0) + timedelta(minutes=1)
        return moments[:1]

    def _shown_at(self, wall: datetime) -> list[int]:
        """The moments at which the zone's clocks show that time: none, one or two."""
        first, second = (to_micros(wall.replace(tzinfo=self._zone, fold=fold)) for fold in (0, 1))
        return [] if second < first else sorted({first, second})
