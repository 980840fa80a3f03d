"""Cron lines. This module is loaded only by a service that has schedules."""

from datetime import timedelta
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
}


class Cron:
    """When a schedule ticks. As in Debian's cron, a time that a change of clocks skips or repeats ticks once."""

    def __init__(self, line: str, timezone: str) -> None:
        self.line, self.timezone = " ".join(str(line).split()), timezone
        try:
            self._zone = ZoneInfo(timezone)
        except (ZoneInfoNotFoundError, ValueError, TypeError, OSError):
            raise ConfigError(f"no timezone {timezone!r}; use a name such as 'Europe/Paris'") from None
        fields = _NICKNAMES.get(self.line.lower(), self.line).split()
        # cronsim handles changes of the clocks only in a line of five fields, so a fixed second is added afterwards.
        self._offset = timedelta()
        if len(fields) == 6 and fields[0].isdecimal() and int(fields[0]) < 60:
            self._offset = timedelta(seconds=int(fields.pop(0)))
        self._fields = " ".join(fields)
        try:
            self.next_after(0)
        except CronSimError as error:
            raise ConfigError(f"the cron line {self.line!r} is wrong: {str(error).lower()}") from None

    def next_after(self, micros: int) -> int:
        start = to_datetime(micros) - self._offset
        for tick in CronSim(self._fields, start.astimezone(self._zone)):
            if to_micros(tick) > to_micros(start):
                return to_micros(tick) + self._offset // timedelta(microseconds=1)
        raise ConfigError(f"the cron line {self.line!r} never ticks")
