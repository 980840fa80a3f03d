"""The admin's pages for its exports: one job's progress and download, and the list of a user's exports."""

import contextlib
import functools
from collections.abc import Callable
from dataclasses import replace
from typing import Any
from urllib.parse import quote, urlencode

from django.contrib.admin.sites import all_sites
from django.http import Http404, HttpRequest, HttpResponse
from django.template import engines
from django.template.backends.django import DjangoTemplates
from django.urls import NoReverseMatch, reverse
from django.utils.safestring import mark_safe
from django.utils.translation import gettext

from exportjobs.contrib.django.host import DjangoHost, find_mount
from exportjobs.errors import ConfigError, JobNotFound
from exportjobs.manager import Manager
from exportjobs.store import read
from exportjobs.store.rows import JOB_ID
from exportjobs.web import admin_words, job_page
from exportjobs.web.call import Call
from exportjobs.web.mount import HostSite
from exportjobs.web.site import Site

OWNER_PREFIX = "django-admin:"
ROOT = "console/admin"  # below the mount
TASK = "django-admin-export"

_PAGE_SIZE = 20
_JOB = """{% extends "admin/base_site.html" %}
{% block content %}{{ fragment }}<p class="export-back"><a href="{{ all }}">{{ all_label }}</a></p>{% endblock %}"""
_LIST = """{% extends "admin/base_site.html" %}
{% block content %}{{ head }}
{% if rows %}<table id="exports">{% for job, name in rows %}
<tr><th scope="row">{{ name|capfirst }}</th><td>{{ job.created_at }}</td>
<td class="export-row"><export-button job="{{ job.id }}" manual erasable><button class="button" hidden></button>
</export-button></td></tr>
{% endfor %}</table>{% else %}<p>{{ none }}</p>{% endif %}
{% if older %}<p class="export-back"><a href="{{ older }}">{{ older_label }}</a></p>{% endif %}
{% endblock %}"""

# The manager of each mount that an action names. The admin's index links to the exports of these.
mounts_in_use: dict[str, Manager] = {}


def owner_of(request: Any) -> str | None:
    """An admin export belongs to its user alone, even where the mount's owner is a whole team."""
    user = getattr(request, "user", None)
    return f"{OWNER_PREFIX}{user.pk}" if user and user.is_active else None


def admin_site(site: HostSite, request: Any) -> Site:
    """The mount's site, with the admin's own login, which a project may have without any other."""
    found = site(request) if callable(site) else site
    try:
        return replace(found, login_url=reverse("admin:login", current_app=request.GET.get("site")))
    except NoReverseMatch:
        return found


class AdminHost(DjangoHost):
    def page_path(self, job_id: str, call: Call, request: Any) -> str:
        return f"/jobs/{job_id}?{urlencode({'site': request.resolver_match.namespaces[-1], 'back': _back(request)})}"

    def job_view(self, request: HttpRequest, job_id: str, **_: object) -> HttpResponse:
        """The page holds nothing of the job. Its script asks the API, which checks whose the job is."""

        def values(call: Call, query: str) -> dict[str, Any]:
            back = request.GET.get("back")
            fragment = job_page.fragment(call.link(""), job_id, call.site, back, gettext(admin_words.BACK), "button")
            links = {"all": call.link(f"/jobs/?{query}"), "all_label": gettext(admin_words.YOUR_EXPORTS)}
            return {"title": gettext(admin_words.EXPORT), "fragment": mark_safe(fragment), **links}

        return self._page(request, _JOB, values)

    def list_view(self, request: HttpRequest, **_: object) -> HttpResponse:
        def values(call: Call, query: str) -> dict[str, Any]:
            cursor = request.GET.get("cursor", "")
            if cursor and not JOB_ID.fullmatch(cursor):
                raise Http404
            jobs = self.jobs.page(call.caller.owner, None, cursor, _PAGE_SIZE + 1)
            return {
                "title": gettext(admin_words.YOUR_EXPORTS),
                "head": mark_safe(job_page.head(call.link(""), call.site)),
                "rows": [(job, self._name(job.id)) for job in jobs[:_PAGE_SIZE]],
                "none": gettext(admin_words.NO_EXPORTS),
                "older": len(jobs) > _PAGE_SIZE and f"?{query}&cursor={jobs[-2].id}",
                "older_label": gettext(admin_words.OLDER),
            }

        return self._page(request, _LIST, values)

    def _name(self, job_id: str) -> str:
        try:
            return str(read.request(self.jobs.store, job_id)[0].get("view", ""))
        except JobNotFound:  # It has expired since it was listed.
            return ""

    def _page(self, request: Any, template: str, values: Callable[[Call, str], dict[str, Any]]) -> HttpResponse:
        site = next((site for site in all_sites if site.name == request.GET.get("site", "admin")), None)
        if site is None:
            raise Http404
        call = self.mount.call(request, self.environ(request), request.path.rpartition("/jobs/")[0])

        def render(request: HttpRequest) -> HttpResponse:
            engine = next(engine for engine in engines.all() if isinstance(engine, DjangoTemplates))
            context = site.each_context(request) | values(call, urlencode({"site": site.name}))
            return HttpResponse(engine.from_string(template).render(context, request))

        request.current_app = site.name
        response: HttpResponse = site.admin_view(render)(request)
        return response


def link_from_index() -> None:
    """Add "Your exports" to the index and the sidebar of each admin site, which have no hook but this method."""
    for site in all_sites:
        if "get_app_list" not in vars(site):
            site.get_app_list = functools.partial(_app_list, site.name, site.get_app_list)  # type: ignore[method-assign]


def _app_list(site: str, hosts_own: Callable[..., list[Any]], request: Any, *args: Any, **kwargs: Any) -> list[Any]:
    app_list = hosts_own(request, *args, **kwargs)
    if not app_list or any(args) or any(kwargs.values()):  # The user may see nothing, or this is one app's page.
        return app_list
    entries = []
    for name, jobs in mounts_in_use.items():
        with contextlib.suppress(ConfigError):  # These URLs lack that mount.
            url = f"{quote(find_mount(jobs, name, request)[1])}/{ROOT}/jobs/?{urlencode({'site': site})}"
            entry = {
                "name": gettext(admin_words.YOUR_EXPORTS),
                "object_name": "Export",
                "admin_url": url,
                "view_only": True,
            }
            entries.append(entry | {"perms": {"view": True}, "add_url": None})
    if not entries:
        return app_list
    app = {
        "name": gettext(admin_words.EXPORTS),
        "app_label": "exportjobs",
        "app_url": entries[0]["admin_url"],
        "models": entries,
    }
    return [*app_list, app | {"has_module_perms": True}]


def _back(request: HttpRequest) -> str:
    """The list, without its filters if they would make the page's address too long for a server."""
    return path if len(quote(path := request.get_full_path(), safe="")) <= 2000 else quote(request.path)
