"""The `options` of an export request, and their checks."""

import codecs
import encodings.aliases
import re
import string
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache
from typing import Annotated

import msgspec
from msgspec import UNSET, Meta, UnsetType

from exportjobs.errors import InvalidRequest, one_of
from exportjobs.exports.model.zones import check_zone

DELIMITERS = frozenset(string.punctuation + " \t\x01\x1f") - set('"\\')
SEMICOLON_COUNTRIES = ("CH", "LI")  # Their spreadsheets expect a semicolon, even beside a decimal point.
DIALECTS = ("postgres", "mysql")
LINE_ENDS = {"lf": "\n", "crlf": "\r\n"}
# These are Python's names of the codecs that keep no state between lines, so that a file can be written in blocks.
_CODECS = re.compile(
    r"ascii|utf_(8|8_sig|16|16_le|16_be)|latin_1|iso8859_[0-9]{1,2}|cp[0-9]{3,4}|koi8_[ru]|mac_(roman|latin2|cyrillic)"
    r"|shift_jis|euc_(jp|kr)|gbk|gb2312|gb18030|big5|tis_620"
)
_WITH_BOM = {"utf-8-sig": "utf-8", "utf-16": "utf-16-le"}


class Options(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """How values are written. A format ignores the options that mean nothing to it."""

    delimiter: Annotated[str, Meta(description="By default a comma, or the locale's separator.")] | UnsetType = UNSET
    bom: Annotated[bool, Meta(description="By default true with a locale, and false without.")] | UnsetType = UNSET
    escape_formulas: Annotated[bool, Meta(description="By default true, but not with a dialect.")] | UnsetType = UNSET
    timezone: str = "UTC"
    truncate: bool = False
    locale: Annotated[str, Meta(description="CSV for a spreadsheet in this locale, such as de-DE.")] = ""
    dialect: Annotated[str, Meta(description="CSV for the loader of postgres or mysql.")] | None = None
    encoding: Annotated[str, Meta(description="Of CSV, such as windows-1252 or utf-16.")] = "utf-8"
    header: bool = True
    line_end: Annotated[str, Meta(extra_json_schema={"enum": [*LINE_ENDS]})] = "lf"

    def __post_init__(self) -> None:
        if self.delimiter is not UNSET and self.delimiter not in DELIMITERS:
            message = "delimiter must be a tab, a space or an ASCII punctuation mark, but no quote or backslash"
            raise InvalidRequest(message, field="options.delimiter")
        check_zone(self.timezone, "options.timezone")
        _marks(self.locale)
        self._choose("line_end", [*LINE_ENDS])
        if not self.codec.startswith("utf") and self.has_bom:
            raise InvalidRequest(f"bom needs a Unicode encoding, and {self.encoding} is not one", field="options.bom")
        if self.dialect:
            self._choose("dialect", DIALECTS)
            self._check_dialect()

    def _choose(self, name: str, choices: Sequence[str]) -> None:
        """Check an option that names one of a few choices, and give it its usual spelling."""
        given = getattr(self, name).strip().lower()
        if (chosen := {"postgresql": "postgres", "mariadb": "mysql"}.get(given, given)) not in choices:
            raise InvalidRequest(f"no {name} {given[:100]!r}; {one_of([*choices])}", field=f"options.{name}")
        msgspec.structs.force_setattr(self, name, chosen)

    def _check_dialect(self) -> None:
        is_utf8 = _codec(self.encoding) == "utf-8"
        for name, clashes, allowed in (
            ("locale", self.locale, '""'),
            ("encoding", not is_utf8, "utf-8"),
            ("bom", self.bom, "false"),
            ("escape_formulas", self.escape_formulas, "false"),
        ):
            if clashes:
                message = f"{name} must be {allowed} with a dialect, or the database would not read the same values"
                raise InvalidRequest(message, field=f"options.{name}")

    @property
    def codec(self) -> str:
        """Python's name for the encoding, in the form that adds no byte order mark."""
        name = _codec(self.encoding)
        return _WITH_BOM.get(name, name)

    @property
    def charset(self) -> str:
        """The encoding as HTTP names it."""
        return re.sub(r"^cp(?=125)", "windows-", self.codec).replace("iso8859", "iso-8859").replace("16-", "16")

    @property
    def escapes_formulas(self) -> bool:
        return not self.dialect if self.escape_formulas is UNSET else self.escape_formulas

    @property
    def separator(self) -> str:
        return self.delimiter or _marks(self.locale)[0]

    @property
    def decimal_mark(self) -> str:
        return _marks(self.locale)[1]

    @property
    def has_bom(self) -> bool:
        if self.bom is not UNSET:
            return self.bom
        return _codec(self.encoding) in _WITH_BOM or bool(self.locale and self.codec.startswith("utf"))


@lru_cache(256)
def _codec(encoding: str) -> str:
    name = encodings.normalize_encoding(encoding.lower())
    if _CODECS.fullmatch(name := encodings.aliases.aliases.get(name, name)):
        with suppress(LookupError):
            return codecs.lookup(name).name
    message = f"no encoding {encoding[:100]!r}; give one such as utf-8, utf-16, windows-1252, iso-8859-1 or shift_jis"
    raise InvalidRequest(message, field="options.encoding")


@lru_cache(256)
def _marks(locale: str) -> tuple[str, str]:
    """Return the field separator and the decimal mark that a spreadsheet expects in that locale."""
    if not locale:
        return ",", "."
    from babel import Locale, UnknownLocaleError, numbers
    from babel.core import get_global

    name = locale.strip().replace("-", "_")
    language, _, country = name.partition("_")
    # CLDR may have a language's usual country only under the language alone, as it has for `no-NO`.
    if country and get_global("likely_subtags").get(language.lower(), "").endswith(f"_{country.upper()}"):
        name = language
    try:
        known = Locale.parse(name)
    except (UnknownLocaleError, ValueError):
        message = f"no locale {locale[:100]!r}; give a language and a country, such as 'de-DE' or 'fr-FR'"
        raise InvalidRequest(message, field="options.locale") from None
    mark = "," if numbers.get_decimal_symbol(known) == "," else "."
    return ";" if mark == "," or (known.territory or country.upper()) in SEMICOLON_COUNTRIES else ",", mark
