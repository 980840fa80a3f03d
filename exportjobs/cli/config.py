"""The TOML file: settings, the kind of auth, datasets, destinations and schedules."""

import os
import re
import tomllib
from pathlib import Path
from typing import Any

import msgspec

from exportjobs.errors import ConfigError, unknown
from exportjobs.exports import Bundle, Column, Dataset, SqlDataset, TablesBundle
from exportjobs.manager import Manager
from exportjobs.settings import Settings, anchored


class _Default(msgspec.Struct, forbid_unknown_fields=True):
    type: str
    default: Any


class _Column(msgspec.Struct, forbid_unknown_fields=True):
    name: str
    label: str | None = None
    type: str | None = None
    format: str | None = None


class _Options(msgspec.Struct, kw_only=True):
    """What both a dataset and a bundle take."""

    defaults: dict[str, Any] = {}
    filename: str | None = None
    max_rows: int | None = None
    allow: list[str | int] | None = None
    admins: bool = False
    preview: bool | None = None
    attempts: int | None = None
    timeout: float | None = None
    lane: str | None = None
    priority: int = 0


class _Dataset(_Options):
    source: str
    table: str | None = None
    query: str | None = None
    params: dict[str, str | _Default] = {}
    context: dict[str, str | _Default] = {}
    setup: str | list[str] = []
    changed_by: str | None = None
    overlap: float | None = None
    order_by: str | list[str] | None = None
    source_timezone: str | None = None
    streams: int | None = None
    resume_by: str | list[str] | None = None
    columns: list[str | _Column] = []
    types: dict[str, str] = {}


class _Schedule(msgspec.Struct):
    cron: str
    task: str
    params: dict[str, Any] = {}
    owner: str | int | None = None
    context: dict[str, Any] | None = None
    timezone: str | None = None
    priority: int | None = None
    incremental: bool = False
    deliver_to: str | list[str] | None = None
    for_each: list[dict[str, Any]] | None = None


class _Bundle(_Options):
    datasets: list[str]


class _TablesBundle(_Options):
    source: str
    exclude: list[str] = []
    source_timezone: str | None = None


def load(path: Path) -> tuple[Manager, bool]:
    """The manager that the file describes, and whether it asks for open access."""
    try:
        values = tomllib.loads(path.read_text("utf-8-sig"))
        return _build({name: _expanded(value) for name, value in values.items()}, path.absolute().parent)
    except OSError as error:
        raise ConfigError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise ConfigError(f"{path}: the file must be saved as UTF-8") from None
    except (tomllib.TOMLDecodeError, ConfigError) as error:
        raise ConfigError(f"{path}: {error}") from None


def _build(values: dict[str, Any], folder: Path) -> tuple[Manager, bool]:
    _refuse_unknown("setting", values, (*Settings.__struct_fields__, "auth", "schedules", "datasets", "destinations"))
    auth = str(values.pop("auth", "keys")).strip().lower()
    if auth not in ("keys", "none"):
        raise ConfigError('the setting auth is wrong: use "keys" or "none"')
    datasets, schedules = _tables(values, "dataset", "orders"), _tables(values, "schedule", "nightly")
    destinations = _tables(values, "destination", "acme")
    jobs = Manager(**msgspec.structs.asdict(Settings.load({}, values, folder)))
    for name, table in sorted(datasets.items(), key=lambda item: "datasets" in item[1]):  # Bundles come last.
        try:
            jobs.register(_any_dataset(name, table, folder))
        except (msgspec.ValidationError, ConfigError) as error:
            raise ConfigError(f"[datasets.{name}] {str(error).removeprefix(f'{name}: ')}") from None
    for name, table in destinations.items():
        files = {key: folder / Path(str(table[key])).expanduser() for key in table.keys() & {"key_file", "known_hosts"}}
        try:
            jobs.destination(name, table.pop("url", ""), **table | files)
        except ConfigError as error:
            raise ConfigError(f"[destinations.{name}] {str(error).removeprefix(f'destination {name!r}: ')}") from None
    for name, table in schedules.items():
        try:
            _refuse_unknown("option", table, _Schedule.__struct_fields__)
            jobs.schedule(name, **msgspec.structs.asdict(msgspec.convert(table, _Schedule)))
        except (msgspec.ValidationError, ConfigError) as error:
            raise ConfigError(f"[schedules.{name}] {str(error).removeprefix(f'schedule {name!r}: ')}") from None
    return jobs, auth == "none"


def _tables(values: dict[str, Any], what: str, example: str) -> dict[str, dict[str, Any]]:
    tables = values.pop(f"{what}s", {})
    if not (isinstance(tables, dict) and all(isinstance(table, dict) for table in tables.values())):
        raise ConfigError(f"each {what} must be a table of its own, such as [{what}s.{example}]")
    return tables


def _any_dataset(name: str, table: dict[str, Any], folder: Path) -> Dataset:
    if "datasets" in table:
        return _bundle(name, table)
    options = dict(table)
    if not isinstance(all_tables := options.pop("all_tables", False), bool):
        raise ConfigError("all_tables must be true or false")
    return (_tables_bundle if all_tables else _dataset)(name, options, folder)


def _tables_bundle(name: str, table: dict[str, Any], folder: Path) -> TablesBundle:
    _refuse_unknown("option", table, _TablesBundle.__struct_fields__)
    options: dict[str, Any] = table | {"source": anchored(msgspec.convert(table, _TablesBundle).source, folder)}
    return TablesBundle(name, **options)


def _dataset(name: str, table: dict[str, Any], folder: Path) -> SqlDataset:
    _refuse_unknown("option", table, _Dataset.__struct_fields__)
    dataset = msgspec.convert(table, _Dataset)
    options: dict[str, Any] = table | {"source": anchored(dataset.source, folder)}
    for option, types in {"params": dataset.params, "context": dataset.context}.items():
        options[option] = {
            key: kind if isinstance(kind, str) else (kind.type, kind.default) for key, kind in types.items()
        }
    options["columns"] = [c if isinstance(c, str) else Column(**msgspec.structs.asdict(c)) for c in dataset.columns]
    return SqlDataset(name, **options)


def _bundle(name: str, table: dict[str, Any]) -> Bundle:
    _refuse_unknown("option", table, _Bundle.__struct_fields__)
    msgspec.convert(table, _Bundle)
    return Bundle(name, **table)


def _refuse_unknown(what: str, values: dict[str, Any], known: tuple[str, ...]) -> None:
    for name in values:
        if name not in known:
            raise ConfigError(unknown(what, name, known))


def _expanded(value: Any) -> Any:
    """Put the environment's values in place of `${NAME}`, but not in a query or a setup, which are SQL."""
    if isinstance(value, dict):
        return {name: item if name in ("query", "setup") else _expanded(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_expanded(item) for item in value]
    return re.sub(r"\$\{(\w+)\}", _variable, value) if isinstance(value, str) else value


def _variable(match: re.Match[str]) -> str:
    if match[1] not in os.environ:
        raise ConfigError(f"the environment variable {match[1]} is not set")
    return os.environ[match[1]]
