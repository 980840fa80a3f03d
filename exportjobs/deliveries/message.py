"""A mail, and what may stand in its headers."""

import re
from collections.abc import Sequence
from typing import NamedTuple

_PART = r'[^\s\x00-\x1f\x7f@,;:<>"()\[\]\\]+'
_ADDRESS = re.compile(rf"{_PART}@{_PART}")


class Mail(NamedTuple):
    to: Sequence[str]
    subject: str
    body: str
    identity: str  # It is the same in every attempt, so that an inbox shows a repeated mail only once.
    attachments: Sequence[tuple[str, bytes]] = ()

    @property
    def headers(self) -> dict[str, str]:
        return {"Message-ID": f"<{self.identity}@exportjobs.invalid>", "Auto-Submitted": "auto-generated"}


def is_address(text: str) -> bool:
    """Whether this is one bare address, which no mail program could read as another one or as several."""
    return len(text) <= 254 and "=?" not in text and bool(_ADDRESS.fullmatch(text))


def as_text(name: str) -> str:
    """Return a name that stays as it is in a header. Mail programs decode what follows `=?`."""
    return "".join(char if char.isprintable() else " " for char in name).replace("=?", "= ?")
