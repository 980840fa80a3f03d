"""Turns the arguments of `exportjobs export` into an export request. Values stay text; the service converts them."""

import re
from collections.abc import Callable, Iterable, Mapping
from decimal import Decimal
from pathlib import Path
from typing import Any

import msgspec

from exportjobs.errors import ConfigError
from exportjobs.exports import formats

# These two go from a file's extension to its name in a request.
FORMATS = {format.extension: name for name, format in formats.FORMATS.items()} | {"tsv": "csv", "ndjson": "jsonl"}
COMPRESSIONS = {extension: name for name, extension in formats.COMPRESSIONS.items()}
UNCOMPRESSED = "none"
# These extensions name formats that we cannot write, so they are refused. Neutral ones, such as .txt, are allowed.
MISLEADING = frozenset({"json", "xls", "ods", "xml", "pdf", "bz2", "xz"} - FORMATS.keys())

_SIGNS = {"=": "eq", "==": "eq", "!=": "ne", "<>": "ne", "<": "lt", "<=": "lte", ">": "gt", ">=": "gte"}
_QUOTED = r"""'(?:[^']|'')*'|"(?:[^"]|"")*\""""
_CONDITION = re.compile(
    rf"""(?P<column>{_QUOTED}|[^=!<>]+?)
        (?: \s*(?P<sign>[=!<>]+)\s*(?P<value>.*)
          | \s+(?P<search>contains|starts[ _]with)\s+(?P<text>(?:{_QUOTED}|[^=<>])++)
          | \s+is\s+(?P<negated>not\s+)?null
          | (?P<excluded>\s+not)?\s+in(?:\s*[(\[](?P<enclosed>.*)[)\]]|\s+(?P<bare>(?:{_QUOTED}|[^=<>])++)) )""",
    re.IGNORECASE | re.VERBOSE | re.DOTALL,
)
_JOINED = re.compile(r"\sor\s|&&|\|\||\sand\s.*([=<>]|\s(is|in|contains|starts[ _]with)\b)", re.IGNORECASE)
_OR_NULL = re.compile(r"\s+or(_|\s+(is\s+)?)null$", re.IGNORECASE)


def file_kind(path: Path, format: str | None, compression: str | None) -> tuple[str | None, str | None, bool]:
    """The format and compression that a file's name and the options agree on, and whether it is tab-separated."""
    *_, inner, extension = ["", "", *path.name.lower().split(".")[1:]]
    packed = COMPRESSIONS.get(extension)
    extension = inner if packed else extension
    named = FORMATS.get(extension)
    packed = packed or (named and UNCOMPRESSED)  # The name overrides a dataset's default compression.
    if extension in MISLEADING and not format:
        *others, last = (f".{each.extension}" for each in formats.FORMATS.values())
        raise ConfigError(f"no format is written as .{extension}; use {', '.join(others)} or {last}, or --format")
    if format and named and format != named:
        raise ConfigError(f"--format {format} does not fit the name {path.name}")
    if compression and packed and compression != packed:
        raise ConfigError(f"--compression {compression} does not fit the name {path.name}")
    return format or named, compression or packed, extension == "tsv"


def check_name_fits(target: Path, request: Mapping[str, Any], datasets: Callable[[], list[dict[str, Any]]]) -> None:
    """Check that the name ends in .zip just when the result is a ZIP, which is a bundle in any format but xlsx."""
    extension = target.suffix.lower()[1:]
    if target.is_dir() or extension not in {*FORMATS, "zip"} - {"xlsx"}:
        return
    chosen = [dataset for dataset in datasets() if request.get("dataset") in (None, dataset["name"])]
    if len(chosen) == 1:  # Otherwise the submit is refused, and says why.
        [dataset] = chosen
        format = request.get("format") or dataset.get("defaults", {}).get("format", "csv")
        comes_as = "zip" if "members" in dataset and format != "xlsx" else format
        if (comes_as == "zip") != (extension == "zip"):
            raise ConfigError(f"the export is {dataset['name']}.{comes_as}, which does not fit the name {target.name}")


def parse_params(pairs: Iterable[str]) -> dict[str, Any]:
    """A name that is repeated makes a list."""
    lists: dict[str, list[str]] = {}
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if not (equals and name.strip()):
            raise ConfigError(f"--param {pair!r} must be NAME=VALUE")
        lists.setdefault(name.strip(), []).append(value)
    return {name: values if len(values) > 1 else values[0] for name, values in lists.items()}


def parse_list(text: str) -> list[str]:
    """Split at the commas that are outside quotes."""
    items = re.findall(rf"\s*({_QUOTED}|[^,]*)\s*,", text + ",")
    return [_unquote(item.strip()) for item in items if item.strip()]


def parse_order(options: Iterable[str]) -> list[str]:
    """A name in quotes may hold a comma, or end in `desc`."""
    terms = []
    for item in re.findall(rf"(?:\s*(?:{_QUOTED}))?[^,]*", ",".join(options)):
        name, direction = re.findall(r"(?is)^(.*?)(?:\s+(asc|desc))?$", item.strip())[0]
        if name:
            terms.append(f"{_unquote(name)} {direction.lower() or 'asc'}")
    return terms


def parse_where(conditions: Iterable[str]) -> dict[str, dict[str, Any]]:
    where: dict[str, dict[str, Any]] = {}
    for condition in conditions:
        try:
            for column, tests in _parse_condition(condition.strip()).items():
                if column in where and bool(tests.get("or_null")) != bool(where[column].get("or_null")):
                    raise ValueError(f"write 'or null' after every test of {column}, or after none")
                if repeated := (tests.keys() - {"or_null"}) & where.setdefault(column, {}).keys():
                    raise ValueError(f"{column} already has a test of that kind ({min(repeated)}); 'in' takes several")
                where[column] |= tests
        except ValueError as error:
            raise ConfigError(f"--where {condition!r}: {error}") from None
    return where


def _parse_condition(text: str) -> dict[str, dict[str, Any]]:
    """Parse one condition. Unsupported SQL is refused, since as a value it would silently match no row."""
    if text.startswith("{"):
        return msgspec.json.Decoder(dict[str, dict[str, Any]], float_hook=Decimal).decode(text)
    if or_null := _OR_NULL.search(text):
        return {name: tests | {"or_null": True} for name, tests in _parse_condition(text[: or_null.start()]).items()}
    match = _CONDITION.fullmatch(text)
    if not match or (match["sign"] and match["sign"] not in _SIGNS):
        raise ValueError("write it like 'total>=100', 'status in paid,sent', 'name contains ann' or 'note is not null'")
    if _JOINED.search(re.sub(rf"(?<!\w)(?:{_QUOTED})", "''", text)):
        raise ValueError("give each condition its own --where, list choices with 'in', or put the value in quotes")
    if re.search(r"\snot$", match["column"], re.IGNORECASE):
        raise ValueError("'not' may only stand before 'in' or 'null'")
    column = _unquote(match["column"])
    if match["search"]:
        return {column: {match["search"].lower().replace(" ", "_"): _unquote(match["text"])}}
    if match["sign"]:
        if match["value"].lower() in ("", "null"):
            raise ValueError("write 'is null' or 'is not null', or put the value in quotes")
        return {column: {_SIGNS[match["sign"]]: _unquote(match["value"])}}
    if (items := match["bare"] or match["enclosed"]) is not None:
        return {column: {"not_in" if match["excluded"] else "in": parse_list(items)}}
    return {column: {"null": not match["negated"]}}


def _unquote(text: str) -> str:
    return text[1:-1].replace(text[0] * 2, text[0]) if re.fullmatch(_QUOTED, text) else text
