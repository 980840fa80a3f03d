"""What the pages learn from a Django project: the user's name, the login page, the language and the CSP nonce."""

from dataclasses import dataclass
from typing import Any

import django
from django.conf import settings
from django.shortcuts import resolve_url
from django.urls import NoReverseMatch, get_script_prefix
from django.utils import translation

from exportjobs.web.site import Site


@dataclass(frozen=True)
class _Catalogs:
    """The project's usual catalogs, in one language."""

    language: str | None

    def gettext(self, message: str) -> str:
        with translation.override(self.language):
            return translation.gettext(message)

    def ngettext(self, singular: str, plural: str, count: int) -> str:
        with translation.override(self.language):
            return translation.ngettext(singular, plural, count)


def site_of(request: Any) -> Site:
    user, language = getattr(request, "user", None), _language(request)
    return Site(
        url=get_script_prefix(),
        login_url=_login_url(),
        user=str(user) if user and user.is_authenticated else None,
        language=language,
        translations=_Catalogs(language),
        nonce=_nonce(request),
    )


def _language(request: Any) -> str | None:
    """The active language, or the one in the query. A page under `i18n_patterns` passes its own on in that way."""
    try:
        return translation.get_supported_language_variant(request.GET["language"])
    except LookupError:
        return translation.get_language()


def _login_url() -> str | None:
    try:
        return resolve_url(settings.LOGIN_URL)
    except NoReverseMatch:  # The setting names a view that this URLconf lacks, as a tenant's may.
        return None


def _nonce(request: Any) -> str | None:
    """The nonce of django-csp, or of Django's own middleware. Each is lazy, and enters the header once it is read."""
    nonce = getattr(request, "csp_nonce", None)
    if nonce is None and django.VERSION >= (6, 0):
        from django.middleware import csp  # type: ignore[attr-defined,unused-ignore]

        nonce = csp.get_nonce(request)
    return None if nonce is None else str(nonce)
