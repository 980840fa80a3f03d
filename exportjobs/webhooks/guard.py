"""Where a webhook may go: to any public address, and to what `webhook_allow` names.

Loopback, private, link-local (where clouds serve their metadata), carrier-grade NAT, multicast, reserved, 6to4 and
Teredo addresses are not public. An IPv4-mapped or NAT64 address is judged by the IPv4 address inside it.
"""

import re
import socket
from collections.abc import Iterable
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import NamedTuple, Self
from urllib.parse import SplitResult, urlsplit

from exportjobs.errors import ConfigError, InvalidRequest

MAX_URL = 2048
REFUSED = "webhook_url leads to a private address, which the service's webhook_allow setting does not list"

_PORTS = {"http": 80, "https": 443}
_NAME = re.compile(r"[a-z0-9_-]+(\.[a-z0-9_-]+)*\.?")
_UNICAST = IPv6Network("2000::/3")
_CARRY_IPV4 = (IPv6Network("::ffff:0:0/96"), IPv6Network("64:ff9b::/96"))  # mapped, and NAT64
# Some versions of Python call these global: protocol assignments, 6to4 and its relays, examples, Azure's host agent.
_SPECIAL = [*map(ip_network, ("192.0.0.0/24", "2002::/16", "192.88.99.0/24", "3fff::/20", "168.63.129.16"))]


class Endpoint(NamedTuple):
    url: SplitResult
    host: str  # in ASCII and lower case
    port: int

    @classmethod
    def parse(cls, url: object) -> Self:
        if not isinstance(url, str) or len(url) > MAX_URL:
            raise InvalidRequest(f"webhook_url must be text of at most {MAX_URL} characters")
        if not url.isprintable() or " " in url or "\\" in url:
            raise InvalidRequest("webhook_url must not hold spaces, backslashes or control characters")
        try:
            parts = urlsplit(url)
            host, usual_port = (parts.hostname or "").encode("idna").decode(), _PORTS[parts.scheme]
            if parts.port != 0 and (_NAME.fullmatch(host) or not IPv6Address(host).scope_id):
                return cls(parts, host, parts.port or usual_port)
        except (KeyError, ValueError):
            pass
        raise InvalidRequest("webhook_url must be an http or https URL, such as https://example.com/hook")


class Guard:
    def __init__(self, allow: Iterable[str]) -> None:
        self._names: set[str] = set()
        self._networks: list[IPv4Network | IPv6Network] = []
        for entry in allow:
            name = entry.strip().lower().removesuffix(".")
            try:
                self._networks.append(ip_network(name))
            except ValueError:
                if not _NAME.fullmatch(name) or name.rpartition(".")[2].isdigit():
                    raise ConfigError(
                        f"the setting webhook_allow is wrong: {entry!r} is not a host name, an address,"
                        " or a network such as 10.0.0.0/8; give no scheme, port or wildcard"
                    ) from None
                self._names.add(name)

    def permits(self, host: str, address: str) -> bool:
        """Whether a connection may be made to `address`, which `host` resolved to."""
        ip = ip_address(address)
        if any(ip in network for network in _CARRY_IPV4):
            ip = IPv4Address(ip.packed[-4:])
        return _public(ip) or host.removesuffix(".") in self._names or any(ip in each for each in self._networks)

    def check(self, url: object) -> None:
        """Refuse a URL that is plainly wrong. A name is not looked up: it is judged each time it is connected to."""
        host = Endpoint.parse(url).host
        addresses = ["127.0.0.1", "::1"] if host == "localhost" else _spelled_out(host)
        if addresses and not any(self.permits(host, address) for address in addresses):
            raise InvalidRequest(REFUSED)


def _public(ip: IPv4Address | IPv6Address) -> bool:
    unicast = ip in _UNICAST if ip.version == 6 else not ip.is_multicast
    return unicast and ip.is_global and not any(ip in network for network in _SPECIAL)


def _spelled_out(host: str) -> list[str]:
    """The address that `host` is, in any spelling that the resolver takes, such as 0x7f.1. A name gives none."""
    try:
        return [str(found[4][0]) for found in socket.getaddrinfo(host, None, flags=socket.AI_NUMERICHOST)]
    except OSError:
        return []
