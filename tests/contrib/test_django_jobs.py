"""What a job gets wherever Django is set up: new connections, and its caller's language, zone and tenant."""

import django
import pytest

from exportjobs import Caller, Manager, RowsDataset
from tests.support.django import database, first_value, in_own_process, set_up
from tests.support.processes import eventually

urlpatterns = []


@pytest.mark.parametrize("pool", [False, True] if django.VERSION >= (5, 1) else [False])
def test_no_session_state_passes_between_jobs_in_a_worker_with_no_mount(postgres, tmp_path, pool):
    in_own_process(sessions, tmp_path, postgres.create_database(), pool)


def sessions(url, pool):
    jobs = Manager(workers=1)  # which is made before Django is set up
    set_up(DATABASES={"default": database(url, OPTIONS={"pool": {"min_size": 1, "max_size": 1}} if pool else {})})

    @jobs.task(attempts=1)
    def sql(ctx, *, text: str):
        return first_value(text)

    def run(text):
        return jobs.wait(jobs.submit(sql, {"text": text}).id)

    read = "select current_setting('app.tenant', true)"
    with jobs:
        assert run("select set_config('app.tenant', 'acme', false)").value == "acme"
        assert (run(read).status, run(read).value) == ("succeeded", None)
        assert first_value(read) is None
        assert run("select pg_terminate_backend(pg_backend_pid())").status == "failed"
        assert run("select 1").value == 1


def test_a_job_and_its_hook_run_in_the_language_and_zone_of_whoever_submitted_it(tmp_path):
    in_own_process(language_and_zone, tmp_path)


def language_and_zone():
    set_up(TIME_ZONE="Europe/Berlin")
    from django.utils import timezone, translation

    jobs = Manager(workers=1)

    @jobs.task
    def where(ctx):
        return [translation.gettext("July"), timezone.get_current_timezone_name()]

    hooked = []

    @jobs.on_finish
    def after(job):
        hooked.append((where(None), job.value))

    with jobs:
        with translation.override("fr"), timezone.override("Asia/Tokyo"):
            assert jobs.wait(jobs.submit(where).id).value == ["juillet", "Asia/Tokyo"]
            assert jobs.wait(jobs.submit(where, context={"language": "de"}).id).value == ["Juli", "Asia/Tokyo"]
        assert jobs.wait(jobs.submit(where).id).value == ["July", "Europe/Berlin"]
        eventually(lambda: len(hooked) == 3)
    assert all(seen == value for seen, value in hooked)


def test_under_django_tenants_owners_are_apart_and_jobs_run_in_their_schema(postgres, tmp_path):
    in_own_process(tenants, tmp_path, postgres.create_database())


def tenants(url):
    apps = ["django_tenants", "django.contrib.contenttypes", "tests.contrib.tenants"]
    set_up(
        DATABASES={"default": database(url, ENGINE="django_tenants.postgresql_backend")},
        DATABASE_ROUTERS=["django_tenants.routers.TenantSyncRouter"],
        MIDDLEWARE=["django_tenants.middleware.main.TenantMainMiddleware"],
        INSTALLED_APPS=apps,
        SHARED_APPS=apps,
        TENANT_APPS=apps[1:],
        TENANT_MODEL="tenants.Tenant",
        TENANT_DOMAIN_MODEL="tenants.Domain",
        ROOT_URLCONF=__name__,
    )
    from django.db import connection
    from django.db.models.functions import Now
    from django.test import Client
    from django.urls import path
    from django_tenants.utils import schema_context

    from exportjobs.contrib.django import QuerySetDataset, urls
    from tests.contrib.tenants.models import Domain, Order, Tenant

    with connection.schema_editor() as editor:
        editor.create_model(Tenant)
        editor.create_model(Domain)
    for schema in ("public", "acme", "globex"):
        Domain.objects.create(domain=f"{schema}.test", tenant=Tenant.objects.create(schema_name=schema))
        connection.cursor().execute(f"CREATE SCHEMA IF NOT EXISTS {schema}")
        with schema_context(schema):
            with connection.schema_editor() as editor:
                editor.create_model(Order)
            Order.objects.bulk_create([Order(user=1, item=schema), Order(user=2, item="another user's")])

    jobs = Manager(workers=1)
    jobs.register(RowsDataset("rows", lambda ctx: Order.objects.filter(user=ctx.owner).values("item")))
    jobs.register(QuerySetDataset("sql", lambda ctx: Order.objects.filter(user=ctx.owner), columns=["item"]))
    urlpatterns.append(path("", urls(jobs, owner=lambda request: Caller(1, admin=True))))
    public, acme, globex = (Client(HTTP_HOST=f"{schema}.test") for schema in ("public", "acme", "globex"))

    def listed(client, query=""):
        return [job["id"] for job in client.get(f"/v1/jobs{query}").json().get("jobs", [])]

    with jobs:
        for dataset in ("rows", "sql"):
            for client, other, item in [(acme, globex, b"acme"), (globex, acme, b"globex")]:
                job = client.post("/v1/exports", {"dataset": dataset}, "application/json").json()["id"]
                assert jobs.wait(job).owner == f"{item.decode()}:1"
                assert client.get(f"/v1/jobs/{job}/file").getvalue().split()[1:] == [item]
                assert other.get(f"/v1/jobs/{job}/file").status_code == other.get(f"/v1/jobs/{job}").status_code == 404
                assert job in listed(client) and job not in listed(other)
                assert public.get(f"/v1/jobs/{job}").status_code == 200  # Only the public schema has admins.

        with schema_context("acme"):  # as in a view of the host's own
            job = jobs.wait(jobs.submit("rows", owner=1).id)
        assert acme.get(f"/v1/jobs/{job.id}/file").getvalue() == b"item\nacme\n"

        jobs.register(
            QuerySetDataset("changes", lambda ctx: Order.objects.annotate(at=Now()), columns=["item"], changed_by="at")
        )
        with schema_context("acme"):
            since = jobs.wait(jobs.submit("changes", owner=1).id).next_since
        body = {"dataset": "changes", "since": since}
        assert globex.post("/v1/exports", body, "application/json").status_code == 422
        assert jobs.wait(acme.post("/v1/exports", body, "application/json").json()["id"]).next_since

        jobs.task(lambda ctx: jobs.submit("rows", owner=ctx.owner, context=ctx.context).id, name="fan_out")
        with schema_context("acme"):
            child = jobs.wait(jobs.wait(jobs.submit("fan_out", owner=1).id).value)
        assert acme.get(f"/v1/jobs/{child.id}/file").getvalue() == b"item\nacme\n"

        @jobs.on_finish
        def follow_up(job):
            if job.task == "first":
                followers.append(jobs.submit("rows", owner=job.owner))
                with schema_context("public"):
                    followers.append(jobs.submit("rows", owner=job.owner))

        followers = []
        with schema_context("acme"):
            jobs.submit(jobs.task(lambda ctx: None, name="first"), owner=1)
        eventually(lambda: len(followers) == 2)
        for follower in followers:
            assert jobs.wait(follower.id).owner == "acme:1"
            assert acme.get(f"/v1/jobs/{follower.id}/file").getvalue() == b"item\nacme\n"

        with schema_context("gone"):
            job = jobs.wait(jobs.submit("rows", owner=1).id)
        assert job.error == "the job's tenant no longer exists"
        assert jobs.wait(jobs.retry(job.id).id).owner == "gone:1"
