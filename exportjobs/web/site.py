"""What the pages need to know about the site that they belong to."""

from collections.abc import Callable
from dataclasses import dataclass, field
from gettext import NullTranslations
from typing import Protocol

from werkzeug.wrappers import Request


class Translations(Protocol):
    """A gettext catalog, such as `gettext.translation` and Flask-Babel's `get_translations` return."""

    def gettext(self, message: str, /) -> str: ...

    def ngettext(self, singular: str, plural: str, count: int, /) -> str: ...


@dataclass(frozen=True, kw_only=True)
class Site:
    """The host's site, as one request sees it. Every field is optional."""

    url: str | None = None  # The console links back to this page.
    login_url: str | None = None  # A visitor who is signed out is sent here, with the way back in `next`.
    user: str | None = None  # The console shows this name in place of the owner.
    language: str | None = None  # A tag such as `de` or `pt-BR`. It also decides how numbers and times are written.
    translations: Translations = field(default_factory=NullTranslations)
    nonce: str | None = None  # The nonce in the host's content security policy.

    @property
    def language_tag(self) -> str | None:
        """The language as HTML spells it. gettext and Babel write `pt_BR`."""
        return self.language and self.language.replace("_", "-")


SiteOption = Site | Callable[[Request], Site]
