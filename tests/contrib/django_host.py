"""An awkward Django host: its middleware reads each body first, and it has pages under the mount's prefix."""

from django.conf import settings
from django.core.exceptions import PermissionDenied
from django.core.wsgi import get_wsgi_application
from django.db import connection, transaction
from django.http import HttpResponse
from django.urls import path

from exportjobs import Manager, RowsDataset
from exportjobs.contrib.django import urls
from tests.support import tasks

settings.configure(
    ALLOWED_HOSTS=["*"],
    CSRF_TRUSTED_ORIGINS=["https://exact.test", "https://*.wild.test"],
    DATABASES={"default": {"ENGINE": "django.db.backends.sqlite3", "NAME": "host.db", "ATOMIC_REQUESTS": True}},
    MIDDLEWARE=[
        "django.middleware.gzip.GZipMiddleware",
        "django.middleware.csrf.CsrfViewMiddleware",
        f"{__name__}.peek",
    ],
    ROOT_URLCONF=__name__,
    SECRET_KEY="for tests",
)


def peek(respond):
    def middleware(request):
        if request.headers.get("X-Peek"):
            request.POST.get("user")
            len(request.body)
        return respond(request)

    return middleware


def owner(request):
    assert not connection.in_atomic_block
    if user := request.headers.get("X-User") or request.headers.get("Authorization"):
        return user
    raise PermissionDenied


def own(request):
    return HttpResponse(jobs.submit("echo", owner=request.headers["X-User"]).id)


def rows(ctx):
    cursor = connection.cursor()
    return ({"app": cursor.execute("select 'host'").fetchone()[0]} for _ in range(30_000))


jobs = tasks.register(Manager())
jobs.register(RowsDataset("rows", rows=rows))


@jobs.task(http=True)
def leave_state(ctx):
    found = connection.in_atomic_block or connection.cursor().execute("select name from sqlite_temp_master").fetchone()
    transaction.atomic().__enter__()
    connection.cursor().execute("create temporary table left_behind (id)")
    return found


app = get_wsgi_application()
urlpatterns = [path("é/<team>/", urls(jobs, owner=owner)), path("é/a/own", own)]
