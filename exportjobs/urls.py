"""Checks of the settings that hold web addresses."""

import re

from exportjobs.errors import ConfigError

_HOST = r"(?:[a-z0-9_.-]+|\[[0-9a-f:.]+\])(?::[0-9]{1,5})?"
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}


def public_url(text: str) -> str:
    if not re.fullmatch(rf"https?://{_HOST}(?:/[!$-;=@-~]*)?", text, re.IGNORECASE | re.ASCII):
        raise ConfigError(
            "the setting public_url is wrong: give the address of the API's root, such as https://example.com/exports,"
            " in ASCII and with no password or query"
        )
    return text.rstrip("/")


def smtp_url(text: str) -> str:
    if not re.fullmatch(rf"smtps?://(?:[^/?#@\s]+@)?{_HOST}/?(?:\?tls=(?:on|off))?", text, re.IGNORECASE | re.ASCII):
        raise ConfigError(
            "the setting smtp_url is wrong: give smtp://USER:PASSWORD@HOST:587 or smtps://…,"
            " with percent escapes in the user and the password"
        )
    return text


def origin(text: str) -> str:
    """Return an origin as browsers write it in the `Origin` header."""
    if not (match := re.fullmatch(rf"([a-z][a-z0-9+.-]*)://({_HOST})/?", text.strip().lower())):
        raise ConfigError(
            f"the setting trusted_origins is wrong: {text!r} is not an origin such as https://app.example.com,"
            " in ASCII and with no path or wildcard"
        )
    return f"{match[1]}://{match[2].removesuffix(_DEFAULT_PORTS.get(match[1], ''))}"
