"""A `mysql://` URL as PyMySQL's arguments."""

from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, unquote_to_bytes, urlsplit

from exportjobs.errors import ConfigError, unknown

FILES = ("ssl_ca", "ssl_cert", "ssl_key")
TEXTS = ("unix_socket", "charset", *FILES)
FLAGS = ("ssl_disabled", "ssl_verify_cert", "ssl_verify_identity")
TRUTHS = {"true": True, "1": True, "false": False, "0": False}


def options_of(url: str) -> dict[str, Any]:
    # urllib's messages quote the part that it cannot read, which is most often a piece of the password.
    malformed = ConfigError("the MySQL URL is not valid; percent-encode any /, ?, # or % in its password")
    try:
        parts = urlsplit(url)
        options: dict[str, Any] = {"host": parts.hostname, "port": parts.port or 3306}
    except ValueError:
        raise malformed from None
    if parts.fragment or "@" in parts.path + parts.query:
        raise malformed
    for name, text in parse_qsl(parts.query):
        if name not in TEXTS + FLAGS:
            raise ConfigError(unknown("MySQL URL option", name, TEXTS + FLAGS))
        if name in FLAGS and text.lower() not in TRUTHS:
            raise ConfigError(f"{name} in a MySQL URL must be true or false")
        if name in FILES and not Path(text).is_file():
            raise ConfigError(f"{name} in a MySQL URL names no file: {text}")
        options[name] = TRUTHS[text.lower()] if name in FLAGS else text
    if "ssl_ca" in options:  # PyMySQL would load it and check nothing
        options.setdefault("ssl_verify_identity", options.setdefault("ssl_verify_cert", True))
    return options | {
        "user": unquote(parts.username or ""),
        "password": unquote_to_bytes(parts.password or ""),
        "database": unquote(parts.path[1:]) or None,
        "charset": "utf8mb4",  # which the server converts any other to
    }
