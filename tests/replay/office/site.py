"""The site's settings, middleware and rows, and a visitor who goes through its real WSGI application."""

import re
import threading

from werkzeug.test import Client

from exportjobs import Manager
from tests.support.django import database, set_up

NAVIGATES = {"Accept": "text/html", "Sec-Fetch-Mode": "navigate", "Accept-Encoding": "identity"}

current = threading.local()
jobs = Manager(min_free_mb=0)
urlpatterns = []


def tenancy(respond):
    def middleware(request):
        request.org, request.csp_nonce = request.session.get("org"), "n0nce"
        current.user = request.user
        try:
            return respond(request)
        finally:
            del current.user

    return middleware


def application(environ, start_response):
    """`WSGI_APPLICATION`, with a wrapper whose work no stored request holds."""
    current.region = "north"
    try:
        return _handler(environ, start_response)
    finally:
        del current.region


def open_office(url="sqlite:///office.db", sessions="db"):
    global _handler
    ours = ["sessions.middleware.Session", "auth.middleware.Authentication", "messages.middleware.Message"]
    processors = ["django.template.context_processors.request", "django.contrib.auth.context_processors.auth"]
    templates = {"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}
    apps = [f"django.contrib.{app}" for app in ("contenttypes", "auth", "admin", "sessions")]
    set_up(
        DATABASES={"default": database(url, ATOMIC_REQUESTS=True)},
        INSTALLED_APPS=[*apps, __package__],
        MIDDLEWARE=[
            "django.middleware.gzip.GZipMiddleware",
            "django.middleware.csrf.CsrfViewMiddleware",
            *(f"django.contrib.{name}Middleware" for name in ours),
            f"{__name__}.tenancy",
        ],
        TEMPLATES=[templates | {"OPTIONS": {"context_processors": processors}}],
        SESSION_ENGINE=f"django.contrib.sessions.backends.{sessions}",
        DEFAULT_AUTO_FIELD="django.db.models.AutoField",
        LOGGING_CONFIG=None,  # so that a failed test shows the site's errors
        EMAIL_BACKEND="django.core.mail.backends.locmem.EmailBackend",
        STATIC_URL="/static/",
        ROOT_URLCONF=__name__,
        WSGI_APPLICATION=f"{__name__}.application",
    )
    from django.apps import apps
    from django.contrib.auth import login
    from django.contrib.auth.models import User
    from django.core.handlers.wsgi import WSGIHandler
    from django.db import connection
    from django.http import HttpResponse
    from django.middleware.csrf import get_token
    from django.urls import path

    from exportjobs.contrib.django import urls
    from tests.replay.office import models

    with connection.schema_editor() as editor:
        for model in apps.get_models():
            editor.create_model(model)
    customers = [models.Customer.objects.create(name=name) for name in ("Ann", "Zoë")]
    for n, org in enumerate(["acme", "acme", "acme", "globex"]):
        values = {"status": "op"[n % 2], "card": f"4242-000{n}", "price": 1999 + n, "meta": {"plan": "pré"}}
        order = models.Order.objects.create(org=org, customer=[*customers, None][n % 3], **values)
        for team, hours in [("red", 10), ("red", 20), ("blue", 5000)]:
            order.notes.create(team=team, hours=hours + n)

    def switch(request, name, org):
        if request.user.get_username() != name:
            values = {"username": name, "email": f"{name}@example.com", "is_staff": True, "is_superuser": True}
            login(request, User.objects.get_or_create(**values)[0])
        request.session.update({"org": org, "team": "red"})
        return HttpResponse(get_token(request))

    mount = urls(jobs, owner=lambda request: request.headers.get("X-Team") or request.user.pk)
    urlpatterns.extend([path("switch/<name>/<org>", switch), path("exports/", mount)])
    _handler = WSGIHandler()
    return models


class Visitor(Client):
    def __init__(self, name="ann", org="acme"):
        super().__init__(application)
        self.name = name
        self.switch(org)

    def switch(self, org):
        self.token = self.get(f"/switch/{self.name}/{org}").text

    def send(self, path, form, **options):
        return self.post(path, data={"csrfmiddlewaretoken": self.token, **form}, **options)


def outcome(reply, jobs=jobs):
    """Run the job that a reply leads to, and return its file or its error."""
    from exportjobs.testing import Isolated

    assert reply.status_code in (202, 303), (reply.status_code, reply.text[-2000:])
    Isolated(jobs).drain()
    job = jobs.get(re.search(r"job_\w+", reply.headers["Location"])[0])
    if job.error:
        return job.error
    with jobs.open(job.id) as file:
        return file.read()
