"""Where rows come from. A database's driver loads when a source names it, and polars when rows are read."""

from importlib import import_module

from exportjobs.errors import ConfigError, unknown
from exportjobs.exports.sources.base import Source

_POSTGRES, _MYSQL = ("postgres", "PostgresSource"), ("mysql", "MysqlSource")
_SCHEMES = {
    "sqlite": ("sqlite", "SqliteSource"),
    "postgresql": _POSTGRES,
    "postgres": _POSTGRES,
    "mysql": _MYSQL,
    "mariadb": _MYSQL,
}


def open_source(url: str) -> Source:
    """The source that a URL names. This opens no connection."""
    scheme, separator, rest = str(url).strip().partition("://")
    scheme = scheme.partition("+")[0].lower()  # SQLAlchemy's URLs name a driver there
    if not (separator and scheme.isalnum()):
        raise ConfigError("a source must be a URL, such as sqlite:///shop.db, postgresql://db/shop or mysql://db/shop")
    if scheme not in _SCHEMES:
        raise ConfigError(unknown("kind of source", scheme, _SCHEMES))
    module, name = _SCHEMES[scheme]
    source: type[Source] = getattr(import_module(f"{__name__}.{module}.session"), name)
    return source(f"{scheme}://{rest}")
