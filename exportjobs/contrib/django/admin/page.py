"""The page that shows an admin export's progress, and then its download."""

from typing import Any

from django.contrib.admin.sites import all_sites
from django.http import Http404, HttpRequest, HttpResponse
from django.template import engines
from django.template.backends.django import DjangoTemplates
from django.utils.http import url_has_allowed_host_and_scheme

OWNER_PREFIX = "django-admin:"
PAGE = """{% extends "admin/base_site.html" %}
{% block extrahead %}{{ block.super }}<script type="module" src="../console/button.js"></script>{% endblock %}
{% block content %}
<p><export-button job="{{ job_id }}"></export-button></p>
{% if back %}<p><a href="{{ back }}">Back to the list</a></p>{% endif %}
{% endblock %}"""


def owner_of(request: Any) -> str | None:
    """An admin export belongs to its user alone, even where the mount's owner is a whole team."""
    user = getattr(request, "user", None)
    return f"{OWNER_PREFIX}{user.pk}" if user and user.is_active else None


def job_page(request: HttpRequest, job_id: str, **_: object) -> HttpResponse:
    """The page holds nothing of the job. Its script asks the API, which checks whose the job is."""
    site = next((site for site in all_sites if site.name == request.GET.get("site", "admin")), None)
    if site is None:
        raise Http404
    back = request.GET.get("back")

    def render(request: HttpRequest) -> HttpResponse:
        engine = next(engine for engine in engines.all() if isinstance(engine, DjangoTemplates))
        values = {"title": "Export", "job_id": job_id, "back": url_has_allowed_host_and_scheme(back, None) and back}
        return HttpResponse(engine.from_string(PAGE).render(site.each_context(request) | values, request))

    request.current_app = site.name
    response: HttpResponse = site.admin_view(render)(request)
    return response
