"""Reading a `mysql://` URL, and logging in. We make the socket and the TLS context, and PyMySQL logs in over them."""

import socket
import ssl
import time
from collections.abc import Mapping
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field
from enum import IntEnum
from pathlib import Path
from typing import Any
from urllib.parse import parse_qsl, unquote, unquote_to_bytes, urlsplit

import pymysql
from pymysql.constants import CLIENT

from exportjobs.errors import ConfigError, unknown
from exportjobs.exports.sources.base import CONNECT_TIMEOUT
from exportjobs.exports.sources.mysql.wire import ERROR, Wire

FILES = ("ssl_ca", "ssl_cert", "ssl_key")
FLAGS = ("ssl_disabled", "ssl_verify_cert", "ssl_verify_identity")
OPTIONS = ("unix_socket", "charset", "ssl_mode", *FILES, *FLAGS)
TRUTHS = {"true": True, "1": True, "false": False, "0": False}

KEEPALIVE = {"TCP_KEEPIDLE": 30, "TCP_KEEPINTVL": 10, "TCP_KEEPCNT": 3}  # a server that vanishes is noticed in a minute
# These change the form of packets: compression, no EOF packets, optional metadata, zstd, and query attributes.
UNSUPPORTED_CAPABILITIES = CLIENT.COMPRESS | 1 << 24 | 1 << 25 | 1 << 26 | 1 << 27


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


def log_in(address: Address) -> Wire:
    """Raise `ConfigError` if the server or this installation cannot give the kind of connection that is needed."""
    with ExitStack() as on_failure:
        stream = on_failure.enter_context(_open_socket(address))
        tls = _tls_context(address) if _will_use_tls(stream, address.ssl_mode) else None
        connection: Any = pymysql.connect(
            host=address.host,
            port=address.port,
            user=address.user,
            password=address.password,
            database=address.database,
            charset="utf8mb4",
            ssl=tls,
            ssl_disabled=tls is None,
            read_timeout=CONNECT_TIMEOUT,
            autocommit=None,
            program_name="exportjobs",
            defer_connect=True,
        )
        if connection.client_flag & UNSUPPORTED_CAPABILITIES:
            raise ConfigError("this PyMySQL asks for a protocol that exportjobs cannot read; install 'PyMySQL<1.3'")
        if address.unix_socket:
            # The only private name that we use. MySQL expects a plain password on a Unix socket, and PyMySQL knows
            # that only for a socket of its own. If the name moves, such a login still works with TLS, the default.
            connection._secure = True
        try:
            connection.connect(stream)
        except RuntimeError as error:  # It names the package that the server's login method needs.
            raise ConfigError(str(error)) from error
        except pymysql.OperationalError as error:
            if isinstance(cause := error.__context__, ssl.SSLCertVerificationError):
                raise ConfigError(f"the server's certificate was refused: {cause.verify_message}") from error
            raise
        on_failure.pop_all()
        return Wire(tls.socket if tls else stream, connection.close)


def _open_socket(address: Address) -> socket.socket:
    if address.unix_socket:
        with ExitStack() as on_failure:
            stream = on_failure.enter_context(socket.socket(socket.AF_UNIX))
            stream.settimeout(CONNECT_TIMEOUT)
            stream.connect(address.unix_socket)
            on_failure.pop_all()
        return stream
    stream = socket.create_connection((address.host, address.port), CONNECT_TIMEOUT)
    stream.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
    for name, value in {"TCP_NODELAY": 1, **KEEPALIVE}.items():
        with suppress(AttributeError, OSError):  # Not every system has these.
            stream.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
    return stream


def _will_use_tls(stream: socket.socket, mode: SslMode) -> bool:
    """Decide by the server's greeting. Before 1.2, PyMySQL logs in without TLS if the server offers none."""
    greeting = _peek_packet(stream)
    if greeting[0] == ERROR:  # such as "too many connections", which PyMySQL will raise
        return False
    # The capabilities follow the server's version, a connection id of 4 bytes, 8 bytes of salt, and a zero.
    is_offered = bool(int.from_bytes(greeting.partition(b"\0")[2][13:15], "little") & CLIENT.SSL)
    if mode >= SslMode.REQUIRED and not is_offered:
        raise ConfigError("the URL requires TLS, and the server does not offer it")
    return is_offered and mode is not SslMode.DISABLED


def _peek_packet(stream: socket.socket) -> bytes:
    deadline = time.monotonic() + CONNECT_TIMEOUT
    while (data := stream.recv(4096, socket.MSG_PEEK)) and time.monotonic() < deadline:
        if 0 < int.from_bytes(data[:3], "little") <= len(data) - 4:
            return data[4:]
        time.sleep(0.01)
    raise ConnectionError("the server sent no MySQL greeting")


class _TlsContext(ssl.SSLContext):
    """A context that keeps the one socket which it wraps."""

    socket: ssl.SSLSocket

    def wrap_socket(self, *args: Any, **options: Any) -> ssl.SSLSocket:
        self.socket = super().wrap_socket(*args, **options)
        return self.socket


def _tls_context(address: Address) -> _TlsContext:
    context = _TlsContext(ssl.PROTOCOL_TLS_CLIENT)
    context.check_hostname = address.ssl_mode is SslMode.VERIFY_IDENTITY
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN  # `ssl_ca` may hold an intermediate authority.
    try:
        if address.ssl_mode < SslMode.VERIFY_CA:
            context.verify_mode = ssl.CERT_NONE
        elif address.ssl_ca:
            context.load_verify_locations(address.ssl_ca)
        else:
            context.load_default_certs()
        if address.ssl_cert:
            context.load_cert_chain(address.ssl_cert, address.ssl_key)
    except OSError as error:
        raise ConfigError(f"ssl_ca, ssl_cert or ssl_key could not be loaded: {error}") from error
    return context
