"""A PostgreSQL source's URL: libpq's, with the options that Prisma, JDBC and Go's drivers add to it."""

import re
from typing import Any
from urllib.parse import unquote

from psycopg import pq

from exportjobs.errors import ConfigError, unknown
from exportjobs.exports.sources.base import CONNECT_TIMEOUT
from exportjobs.store.db.postgres import options_of

DEFAULTS = {
    "connect_timeout": CONNECT_TIMEOUT,
    "fallback_application_name": "exportjobs",
    # With these, a database that vanishes without a word is noticed in a minute.
    "keepalives_idle": 30,
    "keepalives_interval": 10,
    "keepalives_count": 3,
}
SEARCH_PATHS = ("search_path", "currentSchema")
POOL_OPTIONS = ("pgbouncer", "connection_limit", "pool_timeout")  # An export needs nothing that these ask for.


def parse_url(url: str) -> tuple[dict[str, Any], str | None]:
    """Return libpq's options, and the search path if the URL sets one."""
    found = re.fullmatch(r"(\w+://(?:[^@/]*@)?[^?]*)\?(.*)", url, re.DOTALL)
    base, pairs = (found[1], found[2].split("&")) if found else (url, [])
    known = [option.keyword.decode() for option in pq.Conninfo.get_defaults()]
    kept, search_path = [], None
    for pair in pairs:
        name, equals, value = pair.partition("=")
        if name in SEARCH_PATHS:
            search_path = unquote(value)
        elif name == "schema":  # This is one exact name, not a list.
            search_path = '"' + unquote(value).replace('"', '""') + '"'
        elif name in POOL_OPTIONS:
            continue
        # With an @ further on, what looks like an option may be a piece of the password, and must not be quoted.
        elif equals and name not in (*known, "ssl", "requiressl") and found and "@" not in found[2]:
            raise ConfigError(f"in the source's URL: {unknown('option', name, [*known, *SEARCH_PATHS, 'schema'])}")
        else:
            kept.append(pair)
    return DEFAULTS | options_of(f"{base}?{'&'.join(kept)}" if kept else base, "the source"), search_path
