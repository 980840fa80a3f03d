"""The `options` of an export request, and their checks."""

import string
from functools import lru_cache
from typing import Annotated

import msgspec
from msgspec import UNSET, Meta, UnsetType

from exportjobs.errors import InvalidRequest
from exportjobs.exports.model.zones import check_zone

DELIMITERS = frozenset(string.punctuation + " \t\x01\x1f") - set('"\\')
SEMICOLON_COUNTRIES = ("CH", "LI")  # Their spreadsheets expect a semicolon, even beside a decimal point.


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How values are written. A format ignores the options that mean nothing to it."""

    delimiter: Annotated[str, Meta(description="By default a comma, or the locale's separator.")] | UnsetType = UNSET
    bom: Annotated[bool, Meta(description="By default true with a locale, and false without.")] | UnsetType = UNSET
    escape_formulas: bool = True
    timezone: str = "UTC"
    truncate: bool = False
    locale: Annotated[str, Meta(description="CSV for a spreadsheet in this locale, such as de-DE.")] = ""

    def __post_init__(self) -> None:
        if self.delimiter is not UNSET and self.delimiter not in DELIMITERS:
            message = "delimiter must be a tab, a space or an ASCII punctuation mark, but no quote or backslash"
            raise InvalidRequest(message, field="options.delimiter")
        check_zone(self.timezone, "options.timezone")
        _marks(self.locale)

    @property
    def separator(self) -> str:
        return self.delimiter or _marks(self.locale)[0]

    @property
    def decimal_mark(self) -> str:
        return _marks(self.locale)[1]

    @property
    def has_bom(self) -> bool:
        return bool(self.locale) if self.bom is UNSET else self.bom


@lru_cache(256)
def _marks(locale: str) -> tuple[str, str]:
    """Return the field separator and the decimal mark that a spreadsheet expects in that locale."""
    if not locale:
        return ",", "."
    from babel import Locale, UnknownLocaleError, numbers

    try:
        known = Locale.parse(locale.strip().replace("-", "_"))
    except (UnknownLocaleError, ValueError):
        message = f"no locale {locale[:100]!r}; give a language and a country, such as 'de-DE' or 'fr-FR'"
        raise InvalidRequest(message, field="options.locale") from None
    mark = "," if numbers.get_decimal_symbol(known) == "," else "."
    return ";" if mark == "," or known.territory in SEMICOLON_COUNTRIES else ",", mark
