"""Reading a `mysql://` URL."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from urllib.parse import parse_qsl, unquote, unquote_to_bytes, urlsplit

from exportjobs.errors import ConfigError, unknown

FILES = ("ssl_ca", "ssl_cert", "ssl_key")
FLAGS = ("ssl_disabled", "ssl_verify_cert", "ssl_verify_identity")
OPTIONS = ("unix_socket", "charset", "ssl_mode", *FILES, *FLAGS)
TRUTHS = {"true": True, "1": True, "false": False, "0": False}


class SslMode(IntEnum):
    """The modes of MySQL's own client. From REQUIRED on, each adds a check to the one before."""

    DISABLED = 0
    PREFERRED = 1
    REQUIRED = 2
    VERIFY_CA = 3
    VERIFY_IDENTITY = 4


@dataclass(frozen=True)
class Address:
    host: str
    port: int
    user: str
    password: bytes = field(repr=False)
    database: str | None
    ssl_mode: SslMode
    unix_socket: str | None = None
    ssl_ca: str | None = None
    ssl_cert: str | None = None
    ssl_key: str | None = None


def parse_url(url: str) -> Address:
    # urllib's messages quote the part that it cannot read, which is most often a piece of the password.
    malformed = ConfigError("the MySQL URL is not valid; percent-encode any /, ?, # or % in its password")
    try:
        parts = urlsplit(url)
        host, port = parts.hostname or "localhost", parts.port or 3306
    except ValueError:
        raise malformed from None
    if parts.fragment or "@" in parts.path + parts.query:
        raise malformed
    options = {}
    for given, text in parse_qsl(parts.query):
        name = given.replace("-", "_").replace("sslmode", "ssl_mode")
        if name not in OPTIONS:
            raise ConfigError(unknown("MySQL URL option", given, OPTIONS))
        if name in FLAGS and text.lower() not in TRUTHS:
            raise ConfigError(f"{given} in a MySQL URL must be true or false")
        if name in FILES and not Path(text).is_file():
            raise ConfigError(f"{given} in a MySQL URL names no file: {text}")
        options[name] = text
    user, password = unquote(parts.username or ""), unquote_to_bytes(parts.password or "")
    paths = {name: options.get(name) for name in ("unix_socket", *FILES)}
    return Address(host, port, user, password, unquote(parts.path[1:]) or None, _ssl_mode(options), **paths)


def _ssl_mode(options: Mapping[str, str]) -> SslMode:
    flags = {name: TRUTHS[options[name].lower()] for name in FLAGS if name in options}
    if mode := options.get("ssl_mode", "").upper():
        if flags:
            raise ConfigError(f"give either ssl-mode or {min(flags)} in a MySQL URL")
        if mode not in SslMode.__members__:
            raise ConfigError(unknown("ssl-mode", mode, SslMode.__members__))
        return SslMode[mode]
    if flags.get("ssl_disabled"):
        return SslMode.DISABLED
    checks_certificate = flags.get("ssl_verify_cert", "ssl_ca" in options)
    if flags.get("ssl_verify_identity", checks_certificate):
        return SslMode.VERIFY_IDENTITY
    if checks_certificate:
        return SslMode.VERIFY_CA
    return SslMode.REQUIRED if options.keys() & FILES else SslMode.PREFERRED
