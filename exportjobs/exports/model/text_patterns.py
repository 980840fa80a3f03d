"""Searching text in any letter case, with the same result on every source.

Each database has its own idea of letter case, which depends on its version and locale. So none of them is asked. Each
character of the operand is replaced by the list of its forms, and the source only has to compare code points.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cache
from typing import NamedTuple, Self

LAST_CASED = 0x1FFFF  # No character beyond Unicode's first two planes has a letter case.


class TextPattern(NamedTuple):
    forms: tuple[str, ...]  # For each position, the characters that may stand there.
    at_start: bool

    @classmethod
    def of(cls, text: str, at_start: bool) -> Self:
        return cls(tuple(_forms().get(_folded(character), character) for character in text), at_start)

    def regex(self) -> str:
        """Return a regular expression that Python, PostgreSQL and MySQL read alike. It must be run case-sensitively."""
        return "^" * self.at_start + self._joined(lambda mark: "\\" + mark if mark in r"\^$.|?*+()[]{}" else mark)

    def glob(self) -> str:
        """Return the pattern for SQLite's GLOB."""
        return "*" * (not self.at_start) + self._joined(lambda mark: f"[{mark}]" if mark in "*?[" else mark) + "*"

    def hex_regex(self) -> str:
        """Return a regular expression for the hex digits of UTF-8, in which no character begins in mid-byte."""
        options = ("|".join(form.encode().hex() for form in forms) for forms in self.forms)
        return ("^" if self.at_start else "^(?:..)*") + "".join(f"(?:{option})" for option in options)

    def _joined(self, escaped: Callable[[str], str]) -> str:
        return "".join(f"[{forms}]" if len(forms) > 1 else escaped(forms) for forms in self.forms)


def _folded(character: str) -> str:
    """Return one form for all of a letter's cases. By way of upper case, Turkish's four forms of `i` become one."""
    upper = character.upper()
    return (upper if len(upper) == 1 else character).lower()[0]


@cache
def _forms() -> dict[str, str]:
    forms: dict[str, set[str]] = defaultdict(set)
    for character in map(chr, range(LAST_CASED)):
        if character.lower() != character.upper():
            forms[_folded(character)].add(character)
    return {folded: "".join(sorted(characters)) for folded, characters in forms.items()}
