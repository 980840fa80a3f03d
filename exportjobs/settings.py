"""The settings: one typed definition for `Manager(...)`, the TOML file and `EXPORTJOBS_<NAME>` variables."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypedDict, get_type_hints

import msgspec
from msgspec import Meta, Struct

from exportjobs import urls
from exportjobs.errors import ConfigError, unknown
from exportjobs.folders import starting_folder

_PREFIX = "EXPORTJOBS_"
# The client's two variables, and those that Kubernetes injects for a service whose name starts with ours.
_NOT_SETTINGS = re.compile(r"URL|TOKEN|(.+_)?(SERVICE_.+|PORT(_.+)?)")
_SQLITE = "sqlite:///"
CENTURY = 100 * 365 * 86400

_Text = Annotated[str, Meta(min_length=1)]
_Count = Annotated[int, Meta(ge=0)]
_Positive = Annotated[int, Meta(ge=1)]
_Seconds = Annotated[float, Meta(gt=0, le=CENTURY)]


class Settings(Struct, frozen=True):
    store: _Text = "sqlite:///exportjobs-data/jobs.db"
    results: _Text = "exportjobs-data/results"
    workers: _Count = 2
    queue_size: _Positive = 100
    owner_limit: _Positive = 25
    owner_workers: _Positive | None = None
    lanes: dict[_Text, _Positive] = {}
    attempts: _Positive = 3
    timeout: _Seconds = 21600
    outage_timeout: Annotated[float, Meta(ge=0, le=CENTURY)] = 3600
    lease: _Seconds = 15
    shutdown_deadline: Annotated[float, Meta(ge=0, le=86400)] = 5
    on_shutdown: Literal["requeue", "cancel"] = "requeue"
    retention: _Seconds = 604800
    link_ttl: _Seconds = 3600
    public_url: str | None = None
    trusted_origins: tuple[str, ...] = ()
    min_free_mb: _Count = 200
    webhook_allow: tuple[str, ...] = ()
    smtp_url: str | None = None
    mail_from: str | None = None

    def __post_init__(self) -> None:
        if self.smtp_url and not self.mail_from:
            raise ConfigError("the setting smtp_url needs mail_from, the address that mail is sent from")

    @classmethod
    def load(cls, arguments: Mapping[str, Any], file: Mapping[str, Any] = {}, folder: Path | None = None) -> Self:
        """An argument beats a variable, which beats the file, whose paths are relative to `folder`."""

        def starting_at(start: Path) -> dict[str, Any]:
            defaults = {"store": cls().store, "results": cls().results}
            given = _checked(_variables(), start) | _checked(arguments, start)
            return _checked(defaults | dict(file), folder or start) | given

        def data_in(start: Path) -> Path | None:
            settings = cls(**starting_at(start))
            return sqlite_path(settings.store) or (None if "://" in settings.results else Path(settings.results))

        return cls(**starting_at(Path() if folder else starting_folder(data_in)))

    def with_places(self, store: str, results: str | os.PathLike[str]) -> Self:
        return msgspec.structs.replace(self, **_checked({"store": store, "results": results}, Path()))


class SettingArguments(TypedDict, total=False):
    """`Settings` as keyword arguments, for type checkers and editors."""

    store: str
    results: str | os.PathLike[str]
    workers: int
    queue_size: int
    owner_limit: int
    owner_workers: int | None
    lanes: Mapping[str, int]
    attempts: int
    timeout: float
    outage_timeout: float
    lease: float
    shutdown_deadline: float
    on_shutdown: Literal["requeue", "cancel"]
    retention: float
    link_ttl: float
    public_url: str | None
    trusted_origins: Sequence[str]
    min_free_mb: int
    webhook_allow: Sequence[str]
    smtp_url: str | None
    mail_from: str | None


_TYPES = get_type_hints(Settings, include_extras=True)


def sqlite_path(url: str) -> Path | None:
    """The file that a `sqlite:///` URL names; None for another kind of URL."""
    if not url.lower().startswith(_SQLITE):
        return None
    name = url[len(_SQLITE) :]
    if name in ("", ":memory:"):
        raise ConfigError("a SQLite URL must name a file: sqlite:///shop.db, or sqlite:////absolute/shop.db")
    if re.search(r"\?\w+=", name):
        raise ConfigError("a SQLite URL takes no options: leave out the ? and all that follows it")
    return Path(name).expanduser()


def anchored(url: str, folder: Path) -> str:
    """Make the path of a `sqlite:///` URL absolute, so that a later change of directory cannot move it."""
    path = sqlite_path(url)
    return url if path is None else f"{_SQLITE}{(folder / path).absolute()}"


def _variables() -> dict[str, str]:
    found = {name.removeprefix(_PREFIX): value for name, value in os.environ.items() if name.startswith(_PREFIX)}
    values = {name: value for name, value in found.items() if value.strip() and not _NOT_SETTINGS.fullmatch(name)}
    for name in values:
        if name.lower() not in _TYPES:
            raise ConfigError(unknown("variable", _PREFIX + name, [_PREFIX + known.upper() for known in _TYPES]))
    return {name.lower(): value for name, value in values.items()}


def _checked(values: Mapping[str, Any], folder: Path) -> dict[str, Any]:
    return {name: _check(name, value, folder) for name, value in values.items()}


def _check(name: str, value: Any, folder: Path) -> Any:
    if name not in _TYPES:
        raise ConfigError(unknown("setting", name, _TYPES))
    if isinstance(value, str | os.PathLike):
        value = os.fspath(value).strip()
        if name in ("webhook_allow", "trusted_origins"):
            value = value.replace(",", " ").split()
        elif name == "lanes":
            value = dict(lane.partition("=")[::2] for lane in re.sub(r"\s*=\s*", "=", value).replace(",", " ").split())
        elif name == "on_shutdown":
            value = value.lower()
    try:
        value = msgspec.convert(value, _TYPES[name], strict=False)
    except msgspec.ValidationError as error:
        wrong = 'use "requeue" or "cancel"' if name == "on_shutdown" else error
        raise ConfigError(f"the setting {name} is wrong: {wrong}") from None
    if name == "public_url":
        return urls.public_url(value) if value else None
    if name == "smtp_url":
        return urls.smtp_url(value) if value else None
    if name == "trusted_origins":
        return tuple(map(urls.origin, value))
    if name == "store":
        return anchored(value, folder)
    if name == "results" and "://" not in value:
        return str((folder / Path(value).expanduser()).absolute())
    return value
