"""`DATABASE` names the database. Run as a module, this makes its schemas."""

import os

from django.core.wsgi import get_wsgi_application

from scripts.compatibility.sites import project
from tests.support.django import database, set_up

APPS = ["django_tenants", *project.CONTRIB, __package__]

set_up(
    **project.SETTINGS,
    DATABASES={"default": database(os.environ["DATABASE"], ENGINE="django_tenants.postgresql_backend")},
    DATABASE_ROUTERS=["django_tenants.routers.TenantSyncRouter"],
    INSTALLED_APPS=APPS,
    SHARED_APPS=APPS,
    TENANT_APPS=APPS[1:],
    TENANT_MODEL="tenants.Company",
    TENANT_DOMAIN_MODEL="tenants.Domain",
    MIDDLEWARE=["django_tenants.middleware.main.TenantMainMiddleware", *project.MIDDLEWARE],
    ROOT_URLCONF=f"{__package__}.urls",
)
application = get_wsgi_application()

from scripts.compatibility.sites.tenants.urls import jobs  # noqa: E402, F401  # for the worker


def fill():
    from django.contrib.auth.models import User
    from django.db import connection
    from django_tenants.utils import schema_context

    from scripts.compatibility.sites.tenants.models import Company, Domain, Invoice

    project.create_tables(connection, ["tenants"])
    for name in ("acme", "globex"):
        Domain.objects.create(domain=f"{name}.localhost", tenant=Company.objects.create(schema_name=name))
        connection.cursor().execute(f"CREATE SCHEMA {name}")
        with schema_context(name):
            project.create_tables(connection, ["contenttypes", "auth", "sessions", "admin"])
            with connection.schema_editor() as editor:
                editor.create_model(Invoice)
            User.objects.create_superuser("ann", password="ann")
            Invoice.objects.create(title=f"Invoice of {name}")


if __name__ == "__main__":
    fill()
