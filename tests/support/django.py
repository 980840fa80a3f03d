"""Django's settings belong to a process, so each Django scenario runs in a process of its own."""

import os
import subprocess
import sys
from importlib import import_module
from importlib.util import find_spec
from urllib.parse import unquote, urlsplit

from tests.support.service import environment

ENGINES = {"sqlite": "sqlite3", "postgresql": "postgresql", "mysql": "mysql"}


def in_own_process(function, folder, *arguments):
    """Call a module's function in a new process, in `folder`. The arguments must be literals."""
    module = function.__module__
    code = f"from {module} import {function.__name__}; {function.__name__}(*{arguments!r})"
    done = subprocess.run([sys.executable, "-c", code], cwd=folder, env=environment(), capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr[-6000:]
    return done.stdout


def database(url, **more):
    """An entry of `DATABASES` for one of our URLs."""
    parts = urlsplit(url)
    if parts.scheme == "mysql" and "MySQLdb" not in sys.modules and not find_spec("MySQLdb"):
        import pymysql

        pymysql.install_as_MySQLdb()
    if parts.scheme == "postgresql" and os.environ.get("TEST_DJANGO_DRIVER") == "psycopg2":
        _choose_psycopg2()
    more = {"OPTIONS": {"charset": "utf8mb4"}} | more if parts.scheme == "mysql" else more  # not the default in 4.2
    login = {"USER": parts.username or "", "PASSWORD": unquote(parts.password or "")}
    place = {"NAME": parts.path[1:], "HOST": parts.hostname or "", "PORT": parts.port or ""}
    return {"ENGINE": f"django.db.backends.{ENGINES[parts.scheme]}", **place, **login, **more}


def _choose_psycopg2():
    """Django prefers psycopg 3, which the tests need themselves, so it is hidden while Django chooses."""
    sys.modules["psycopg"], newer = None, import_module("psycopg")
    try:
        assert import_module("django.db.backends.postgresql.base").Database.__name__ == "psycopg2"
    finally:
        sys.modules["psycopg"] = newer


def first_value(sql):
    """The first value of a query on Django's connection. Not every driver's `execute` returns the cursor."""
    from django.db import connection

    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0]


def set_up(**values):
    import django
    from django.conf import settings

    settings.configure(**{"SECRET_KEY": "for tests", "ALLOWED_HOSTS": ["*"], "USE_TZ": True, **values})
    django.setup()
