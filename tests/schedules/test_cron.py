"""When a cron line ticks, above all in the nights when the clocks change."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exportjobs.store.clock import SECOND, to_datetime, to_micros
from exportjobs.tasks.cron import Cron

CHANGES = [
    ("Europe/Paris", "2027-03-28"),
    ("Europe/Paris", "2027-10-31"),
    ("Australia/Lord_Howe", "2027-10-03"),
    ("Australia/Lord_Howe", "2027-04-04"),
    ("America/Sao_Paulo", "2018-11-04"),
    ("America/Sao_Paulo", "2018-02-17"),
]


def day_of(zone, day):
    start = datetime.fromisoformat(day).replace(tzinfo=ZoneInfo(zone))
    return to_micros(start), to_micros(start + timedelta(days=1))


def ticks(line, zone, start, end):
    cron, moment, found = Cron(line, zone), start - 1, []
    while (moment := cron.next_after(moment)) < end:
        found.append(moment)
    return found


@pytest.mark.parametrize(
    ("line", "change", "first"),
    [
        ("30 2 * * *", 0, "03:00"),
        ("15 30 2 * * *", 1, "02:30"),
        ("*/30 2 * * *", 0, "03:00"),
        ("*/30 2 * * *", 1, "02:00 02:30"),
        ("0 */2 * * *", 0, "00:00 03:00 04:00 06:00 08:00"),
        ("0 */2 * * *", 1, "00:00 02:00 04:00 06:00 08:00"),
        ("0 */6 * * *", 2, "00:00 06:00 12:00 18:00"),
        ("30 * * * *", 0, "00:30 01:30 03:30 04:30 05:30"),
        ("30 * * * *", 1, "00:30 01:30 02:30 02:30 03:30"),
    ],
)
def test_the_nights_when_clocks_change(line, change, first):
    zone, day = CHANGES[change]
    found = ticks(line, zone, *day_of(zone, day))[:5]
    assert " ".join(f"{to_datetime(tick).astimezone(ZoneInfo(zone)):%H:%M}" for tick in found) == first


@given(
    change=st.sampled_from(CHANGES),
    minutes=st.sets(st.sampled_from([0, 15, 30, 45]), min_size=1),
    hours=st.sets(st.sampled_from([0, 1, 2, 3, 6, 23]), min_size=1) | st.just(range(24)),
    late=st.integers(0, 26 * 3600),
)
def test_each_time_that_exists_ticks_however_late_the_scheduler_looks(change, minutes, hours, late):
    (zone, _), (start, end) = change, day_of(*change)
    line = f"{','.join(map(str, minutes))} {','.join(map(str, hours))} * * *"
    found, first_shown = ticks(line, zone, start, end + 2 * 86400 * SECOND), {}
    for moment in range(start, end, 900 * SECOND):
        wall = to_datetime(moment).astimezone(ZoneInfo(zone))
        if wall.minute in minutes and wall.hour in hours:
            is_first = first_shown.setdefault((wall.hour, wall.minute), moment) == moment
            assert (moment in found) == (is_first or len(hours) == 24)
    now = start + late * SECOND
    assert Cron(line, zone).next_after(now) == min(tick for tick in found if tick > now)


@pytest.mark.parametrize(
    ("line", "days"),
    [
        ("0 0 * * mon-sun", [1, 2, 3, 4, 5, 6, 7]),
        ("0 0 * * SAT-SUN", [2, 3]),
        ("0 0 * * 5-0,tue", [1, 2, 3, 5]),
        ("0 0 * * sun-sun", [3]),
        ("@Annually", [1]),
    ],
)
def test_lines_as_people_write_them(line, days):
    week = (to_micros(datetime(2027, 1, day, tzinfo=UTC)) for day in (1, 8))
    assert [to_datetime(tick).day for tick in ticks(line, "UTC", *week)] == days
