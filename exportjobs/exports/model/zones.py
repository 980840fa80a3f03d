"""The names of time zones, and help with a wrong one."""

import difflib
from functools import cache
from importlib.resources import files
from zoneinfo import available_timezones

from exportjobs.errors import InvalidRequest

MOST_SUGGESTIONS = 30


@cache
def zone_names() -> frozenset[str]:
    return frozenset(available_timezones() - {"Factory", "localtime"})


def check_zone(name: str, field: str) -> None:
    if name == "UTC" or name in zone_names():
        return
    match [repr(zone) for zone in _suggestions(name[:100])]:
        case []:
            advice = "give a region and a city, such as 'Europe/Paris' or 'America/New_York'"
        case [only]:
            advice = f"did you mean {only}?"
        case several:
            advice = f"did you mean one of {', '.join(several[:MOST_SUGGESTIONS])}?"
    raise InvalidRequest(f"no timezone {name[:100]!r}; {advice}", field=field)


def _suggestions(name: str) -> list[str]:
    """The zones that a misspelled zone, a city, a country or a country's code may stand for."""
    aliases = _aliases()
    for spelling in (_folded(name), _folded(name).rpartition("/")[2]):
        if close := difflib.get_close_matches(spelling, aliases, n=1, cutoff=0.82):
            # `UTC+2` resembles `Etc/GMT+2`, which is two hours behind UTC, so no offset is guessed at.
            return [] if any(map(str.isdigit, name)) and close[0] != _folded(name) else aliases[close[0]]
    return []


@cache
def _aliases() -> dict[str, list[str]]:
    countries = {row[0]: row[1] for row in _table("iso3166.tab")}
    aliases: dict[str, list[str]] = {}
    for code, _, zone, *_ in _table("zone.tab"):
        for alias in (code, countries[code].partition(" (")[0]):
            aliases.setdefault(_folded(alias), []).append(zone)
    zones = sorted(zone_names())
    cities = {_folded(zone.rpartition("/")[2]): [zone] for zone in zones if not zone.startswith("Etc/")}
    return {_folded(zone): [zone] for zone in zones} | cities | aliases


def _table(name: str) -> list[list[str]]:
    lines = (files("tzdata") / "zoneinfo" / name).read_text("utf-8").splitlines()
    return [line.split("\t") for line in lines if not line.startswith("#")]


def _folded(name: str) -> str:
    return name.strip().casefold().replace("_", " ")
