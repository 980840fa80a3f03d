"""A folder on an SFTP server, whose host key must be known."""

import contextlib
import logging
import os
import posixpath
import secrets
import socket
from collections.abc import Collection, Iterator
from functools import partial
from pathlib import Path
from typing import Self
from urllib.parse import unquote, urlsplit

import paramiko
from paramiko.pkey import UnknownKeyType

from exportjobs.deliveries import known_hosts as known_hosts_file
from exportjobs.deliveries.place import REFUSES_LOGIN, REFUSES_WRITE, UNREACHABLE, Found, Item, Place
from exportjobs.errors import ConfigError
from exportjobs.tasks.follow_up import FollowUpError

_CONNECT_TIMEOUT = 15  # seconds
_TIMEOUT = 120  # seconds without an answer, once connected
_WRITE = 32 << 10  # Every server must take a write of this size.
_BLOCK = 32 * _WRITE
# These need no second pass over the bytes for a MAC, which makes them the fastest that paramiko has.
_FAST_CIPHERS = ("aes128-gcm@openssh.com", "aes256-gcm@openssh.com")
_RSA_SIGNATURES = ("rsa-sha2-512", "rsa-sha2-256")

# With no handler, Python would print paramiko's traceback of each failed connection, which we report ourselves.
logging.getLogger("paramiko").addHandler(logging.NullHandler())


class _HostKeyCheck(paramiko.MissingHostKeyPolicy):
    """paramiko is given no host keys, so it asks this about each server, before it sends any credential."""

    def __init__(self, known: Collection[str]) -> None:
        self._known = known

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if key.get_base64() not in self._known:
            cause = paramiko.SSHException(f"{hostname} showed the key {key.get_name()} {key.fingerprint}")
            fault = "is not the one in" if self._known else "is not in"
            raise FollowUpError(f"the destination's host key {fault} known_hosts") from cause


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    try:
        yield
    except paramiko.AuthenticationException as error:
        raise FollowUpError(REFUSES_LOGIN) from error
    except (paramiko.SSHException, paramiko.SFTPError, EOFError) as error:
        raise FollowUpError(UNREACHABLE) from error
    except (PermissionError, FileNotFoundError) as error:
        raise FollowUpError(REFUSES_WRITE) from error
    except OSError as error:
        # paramiko gives a bare OSError for the protocol's "Failure", which is all that a full disk causes.
        if type(error) is OSError and error.errno is None and "closed" not in str(error):
            raise FollowUpError("the destination refuses the file; it may be full") from error
        raise FollowUpError(UNREACHABLE) from error


class SftpPlace(Place):
    _sftp: paramiko.SFTPClient

    def __init__(
        self,
        authority: str,
        folder: str,
        *,
        key_file: str | os.PathLike[str] | None = None,
        passphrase: str | None = None,
        password: str | None = None,
        known_hosts: str | os.PathLike[str] = "~/.ssh/known_hosts",
    ) -> None:
        super().__init__(authority, folder.removeprefix("/~/"))  # The server starts a relative path at the home folder.
        try:
            parts = urlsplit(f"//{authority}")
            self._host, self._port = parts.hostname or "", parts.port or 22
        except ValueError:
            self._host = ""
        if not self._host or parts.netloc != authority:  # A `#` or a `?` in a password must be escaped.
            raise ConfigError("the URL must look like sftp://USER@HOST:PORT/FOLDER/")
        for name, value in {"passphrase": passphrase, "password": password}.items():
            if not isinstance(value, str | None):
                raise ConfigError(f"{name} must be text, so put it in quotes")
        if not (isinstance(key_file, str | os.PathLike | None) and isinstance(known_hosts, str | os.PathLike)):
            raise ConfigError("key_file and known_hosts must be paths")
        if "" in (key_file, password):  # Left out, they would stand for the service's own keys.
            raise ConfigError("key_file and password must not be empty")
        self._user = parts.username and unquote(parts.username)
        self._password = password or (parts.password and unquote(parts.password))
        self._key_file, self._passphrase, self._known_hosts = key_file, passphrase, known_hosts
        self._client = paramiko.SSHClient()

    def __enter__(self) -> Self:
        host_keys, key = self._host_keys(), self._private_key()
        self._client.set_missing_host_key_policy(_HostKeyCheck(host_keys))
        uses_own_keys = not (key or self._password)  # Like ssh, it then tries the agent's keys and ~/.ssh.
        try:
            with _translated():
                self._client.connect(
                    self._host,
                    self._port,
                    self._user,
                    self._password,
                    key,
                    timeout=_CONNECT_TIMEOUT,
                    allow_agent=uses_own_keys,
                    look_for_keys=uses_own_keys,
                    channel_timeout=_CONNECT_TIMEOUT,
                    transport_factory=partial(_transport, host_keys.values()),
                )
                self._sftp = self._start_sftp()
        except BaseException:
            self._client.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._client.close()

    def _host_keys(self) -> dict[str, str]:
        try:
            return known_hosts_file.keys_of(Path(self._known_hosts).expanduser(), self._host, self._port)
        except OSError as error:
            raise FollowUpError("the destination's known_hosts cannot be read") from error

    def _private_key(self) -> paramiko.PKey | None:
        if not self._key_file:
            return None
        try:
            passphrase = self._passphrase.encode() if self._passphrase else None
            return paramiko.PKey.from_path(Path(self._key_file).expanduser(), passphrase)  # type: ignore[arg-type]
        except (OSError, ValueError, TypeError, paramiko.SSHException, UnknownKeyType) as error:
            raise FollowUpError("the destination's key_file cannot be read, or its passphrase is wrong") from error

    def _start_sftp(self) -> paramiko.SFTPClient:
        transport = self._client.get_transport()
        assert transport
        channel = transport.open_session()
        channel.settimeout(_TIMEOUT)
        channel.invoke_subsystem("sftp")
        return paramiko.SFTPClient(channel)

    @_translated()
    def find(self, item: Item) -> Found:
        path = self.folder + item.name
        try:
            if self._sftp.lstat(path).st_size != item.bytes:
                return Found.OTHER
            with self._sftp.open(path, "rb") as file:  # Unlike `read`, `readv` does not wait for each 32 KiB in turn.
                return item.compare(lambda size: b"".join(file.readv([(file.tell(), size)])))
        except FileNotFoundError:
            return Found.NOTHING
        except PermissionError:
            return Found.HIDDEN

    @_translated()
    def put(self, item: Item, drafts: list[str]) -> bool:
        self._make_folder(self.folder.rstrip("/"))
        for name in drafts[:-1]:
            self._remove(self.folder + name)
        draft, path = self.folder + drafts[-1], self.folder + item.name
        try:
            self._write(item, draft)
            is_new = self._publish(draft, path)
        except BaseException as error:
            if not isinstance(error, TimeoutError):
                self._remove(draft)
            raise
        if not is_new:
            self._remove(draft)
        return is_new

    @_translated()
    def check(self) -> None:
        self._make_folder(self.folder.rstrip("/"))
        self._sftp.open(path := f"{self.folder}.exportjobs-{secrets.token_hex(4)}.part", "wb").close()
        self._sftp.remove(path)

    def _write(self, item: Item, path: str) -> None:
        """paramiko drops the answers to pipelined writes when it closes a file, and with them any error.

        A write that is not pipelined first checks all earlier answers, so the last one is of that kind.
        """
        file, left = self._sftp.open(path, "wb", bufsize=0), item.bytes
        for block in item.blocks(_BLOCK):
            for start in range(0, len(block), _WRITE):
                left -= len(piece := block[start : start + _WRITE])
                file.set_pipelined(left > 0)
                file.write(piece)
        file.close()
        with contextlib.suppress(PermissionError):
            if self._sftp.stat(path).st_size != item.bytes:
                raise FollowUpError("the destination did not keep the whole file")

    def _publish(self, draft: str, path: str) -> bool:
        """By the protocol a rename never replaces a file. Not every server keeps to that, so this looks first."""
        if self._exists(path):
            return False
        try:
            self._sftp.rename(draft, path)
        except OSError:
            if self._exists(path):
                return False
            raise
        return True

    def _make_folder(self, folder: str) -> None:
        if folder.strip("/") and not self._exists(folder):
            self._make_folder(posixpath.dirname(folder))
            try:
                self._sftp.mkdir(folder)
            except OSError:
                if self._exists(folder) is False:  # Another delivery may have just made it.
                    raise

    def _exists(self, path: str) -> bool | None:
        """Return None if the server does not let us look."""
        try:
            self._sftp.lstat(path)
        except FileNotFoundError:
            return False
        except PermissionError:
            return None
        return True

    def _remove(self, path: str) -> None:
        with contextlib.suppress(OSError, EOFError, paramiko.SSHException):
            self._sftp.remove(path)


def _transport(key_types: Collection[str], connection: socket.socket, **options: None) -> paramiko.Transport:
    """A server has host keys of several types, so this asks first for the types that are known."""
    connection.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    transport = paramiko.Transport(connection, **options)  # type: ignore[arg-type]
    security = transport.get_security_options()
    security.ciphers = sorted(security.ciphers, key=lambda name: name not in _FAST_CIPHERS)
    known = {*key_types, *(_RSA_SIGNATURES if "ssh-rsa" in key_types else ())}
    security.key_types = sorted(security.key_types, key=lambda name: name not in known)
    return transport
