"""Nothing crosses owners. These tests walk the route table, so a new route is tried as soon as it exists."""

from types import SimpleNamespace

import pytest
from werkzeug.test import Client

from exportjobs import Caller, InvalidRequest, SqlDataset, create_app, open_access
from exportjobs.results import links
from exportjobs.store import credentials
from exportjobs.web.route_table import ROUTES
from tests.support import tasks
from tests.support.processes import eventually
from tests.support.tenants import Tenants, token_of

# Written out here and not read from the table, so that opening a route takes a change to a test.
PUBLIC = {"GET /", "GET /console/<name>", "GET /healthz", "GET /readyz", "GET /openapi.json", "GET /v1/me"}
JOB_PAGE = "GET /console/jobs/<job_id>"  # It is public and repeats the id in its address, so it has a test of its own.
ADMINS_ONLY = {"GET /metrics", "GET /v1/service", RUN_AGAIN := "POST /v1/jobs/<job_id>/follow-ups/retry"}
ERASE = "DELETE /v1/jobs/<job_id>/file"  # An admin may do this too, which would change the shared jobs.
ADMINS_TOO = {"GET /v1/jobs/<job_id>", "DELETE /v1/jobs/<job_id>", "GET /v1/jobs/<job_id>/events"}
LINKS = {"GET /v1/jobs/<job_id>/file", SIGNED := "GET /v1/jobs/<job_id>/file/<token>/<name>"}
NO_JOB = "job_" + "0" * 32

every_route = pytest.mark.parametrize(
    "route", sorted({f"{route.method} {route.path}" for route in ROUTES} - {JOB_PAGE})
)


@pytest.fixture(scope="module")
def world(tmp_path_factory):
    """acme has a job that succeeded, one that failed and one that runs. No test may change them."""
    with Tenants(tmp_path_factory.mktemp("world")) as service:
        acme, jobs = service.as_("acme"), service.jobs
        done, second, failed = (service.run(acme, task) for task in ("orders", "orders", "fail"))
        running = jobs.submit("sleep", owner="acme").id
        eventually(lambda: jobs.get(running).status == "running")
        revoked = service.key("acme", admin=True)
        assert service.with_key(revoked)("GET", "/v1/jobs").status_code == 200
        credentials.revoke_key(jobs.store, revoked[:11])
        expired = token_of(links.path(jobs.store, done["id"], "orders.csv", -2))
        other_file = token_of(links.path(jobs.store, done["id"], "other.csv", 600))
        good, others = (token_of(job["result"]) for job in (done, second))
        expires, _, signature = good.partition(".")
        altered = [
            f"{int(expires) + 1}.{signature}",
            f"0{good}",
            good[:-1],
            f"{good}A",
            f"{expires}.",
            "%20",
            "%ff.%00",
        ]
        before = jobs.list(owner="acme")
        yield SimpleNamespace(
            service=service,
            acme=acme,
            ids=[done["id"], failed["id"], running],
            secrets=["acme", done["file"]["sha256"], jobs.webhook_secret("acme"), *(job.id for job in before)],
            revoked=revoked,
            good_token=good,
            bad_tokens=[expired, others, other_file, *altered],
        )
        assert jobs.list(owner="acme") == before


def attempt(world, caller, route, job_id, token="1.x"):
    """Use a route, by HEAD too where it is a GET, and check that the reply holds nothing of acme's."""
    method, path = route.split()
    path = path.replace("<job_id>", job_id).replace("<token>", token).replace("<name>", "orders.csv")
    path += f"?token={token}" if token != "1.x" else ""
    assert "<" not in path, "teach this test the route's new argument"
    reply = caller(method, path, json={"task": "echo"} if path == "/v1/jobs" else {})
    assert not [secret for secret in world.secrets if secret in reply.text + str(reply.headers)]
    assert method != "GET" or caller("HEAD", path).status_code == reply.status_code
    return reply


def test_the_table_holds_every_route_that_the_app_serves(world):
    assert {rule.endpoint for rule in world.service.app.url_map.iter_rules()} == set(ROUTES)


def test_a_jobs_page_is_the_same_for_every_job_and_caller(world):
    callers = [world.acme, world.service.as_("globex"), world.service.with_key(None)]
    ids = [*world.ids, NO_JOB]
    assert len({caller("GET", f"/console/jobs/{id}").text.replace(id, "") for caller in callers for id in ids}) == 1


@every_route
def test_nobody_and_a_revoked_or_wrong_key_get_401(world, route):
    live = world.service.key("acme")
    for key in (None, world.revoked, live[:11], live[:-1], live.upper(), "é' or ''='"):
        for job_id in world.ids:
            reply = attempt(world, world.service.with_key(key), route, job_id)
            assert (reply.status_code == 401) == (route not in PUBLIC | {SIGNED})
            assert route != SIGNED or reply.status_code == 403


@every_route
def test_to_another_owner_a_job_is_the_same_as_none(world, route):
    globex = world.service.as_("globex")
    none = attempt(world, globex, route, NO_JOB)
    assert (none.status_code == 403) == (route in ADMINS_ONLY | {SIGNED})
    for job_id in world.ids if "<job_id>" in route else ():
        reply = attempt(world, globex, route, job_id)
        assert (reply.status_code, reply.data, reply.headers) == (
            403 if route in (SIGNED, RUN_AGAIN) else 404,
            none.data,
            none.headers,
        )


@every_route
def test_an_expired_altered_or_other_jobs_link_opens_nothing_and_a_good_one_only_its_file(world, route):
    nobody = world.service.with_key(None)
    for token in world.bad_tokens if route == SIGNED else [*world.bad_tokens, world.good_token]:
        reply = attempt(world, nobody, route, world.ids[0], token)
        assert route in PUBLIC or reply.status_code == (403 if route in LINKS else 401)
    link = f"/v1/jobs/{world.ids[0]}/file/{world.good_token}/orders.csv"
    assert nobody("GET", link).text.split() == ["id,note", "0,acme"]


@pytest.mark.parametrize(
    "route",
    sorted({f"{route.method} {route.path}" for route in ROUTES if "<job_id>" in route.path} - {ERASE, JOB_PAGE}),
)
def test_an_admin_may_read_and_cancel_anothers_job_but_gets_no_link_file_or_retry(world, route):
    admin, (method, path) = world.service.as_("root", admin=True), route.split()
    for job_id in world.ids[:2]:
        reply = admin(method, path.replace("<job_id>", job_id).replace("<name>", "orders.csv"))
        refusal = {SIGNED: 403, RUN_AGAIN: 409}.get(route, 404)  # These jobs have no follow-ups.
        assert reply.status_code in ((200, 202) if route in ADMINS_TOO else (refusal,))
        assert "/file/" not in reply.text


@pytest.mark.parametrize("route", [f"{route.method} {route.path}" for route in ROUTES if route.method != "GET"])
def test_every_write_from_another_site_is_refused(world, route):
    for headers in (
        {"Sec-Fetch-Site": "cross-site"},
        {"Sec-Fetch-Site": "same-site"},
        {"Origin": "null"},
        {"Origin": "http://localhost.elsewhere.test"},
        {"Origin": "http://localhost:81"},
    ):
        page = lambda *request, headers=headers, **options: world.acme(*request, headers, **options)  # noqa: E731
        assert {attempt(world, page, route, job_id).status_code for job_id in world.ids} == {403}


def test_only_an_admin_lists_or_cancels_anothers_jobs(world):
    service = world.service
    globex, admin = service.as_("globex"), service.as_("root", admin=True)
    assert [globex("GET", f"/v1/jobs?owner={owner}").status_code for owner in ("*", "acme", "globex")] == [
        403,
        403,
        200,
    ]
    assert globex("GET", f"/v1/jobs?cursor={world.ids[2]}").text.count("acme") == 0
    assert admin("GET", "/v1/jobs").json["jobs"] == []
    for owner in ("*", "acme"):
        page = admin("GET", f"/v1/jobs?owner={owner}")
        assert set(world.ids) <= {job["id"] for job in page.json["jobs"]} and "/file/" not in page.text
    job = service.jobs.submit("sleep", owner="initech")
    assert admin("DELETE", f"/v1/jobs/{job.id}").status_code == 202
    assert service.jobs.wait(job.id, 30).status == "canceled"


def test_allow_makes_a_dataset_or_task_not_exist_for_others(tmp_path):
    with Tenants(tmp_path) as service:
        allowed = {"acme"}
        service.jobs.register(SqlDataset("payroll", source=service.source, table="orders", allow=["acme", 7]))
        service.jobs.task(tasks.fail, name="purge", allow=allowed.__contains__, http=True)
        acme = service.as_("acme")
        assert service.run(service.as_("7"), "payroll")["status"] == "succeeded"
        assert "payroll" in acme("GET", "/v1/datasets").text

        for other in (service.as_("globex"), service.as_("Acme"), service.as_("root", admin=True)):
            for path, field, name in [
                ("exports", "dataset", "payroll"),
                ("jobs", "task", "payroll"),
                ("jobs", "task", "purge"),
            ]:
                hidden, near = (other("POST", f"/v1/{path}", json={field: asked}) for asked in (name, name[:-1] + "_"))
                assert hidden.status_code == 422 and name not in near.text
                assert hidden.json["title"] == near.json["title"].replace(name[:-1] + "_", name)
            assert "payroll" not in other("GET", "/v1/datasets").text + other("GET", "/openapi.json").text

        failed = service.run(acme, "purge")
        allowed.clear()
        assert acme("POST", f"/v1/jobs/{failed['id']}/retry").status_code == 422


def test_a_task_without_http_does_not_exist_for_any_caller(tmp_path):
    with Tenants(tmp_path) as service:

        @service.jobs.task
        def statement(ctx, *, tenant_id: int):
            return tenant_id

        for caller in (service.as_("acme"), service.as_("root", admin=True)):
            hidden, near = (
                caller("POST", "/v1/jobs", json={"task": name, "params": {"tenant_id": 7}})
                for name in ("statement", "statemen_")
            )
            assert hidden.status_code == 422 and "statement" not in near.text
            assert hidden.json["title"] == near.json["title"].replace("statemen_", "statement")
            assert "tenant_id" not in caller("GET", "/v1/datasets").text + caller("GET", "/openapi.json").text

        job = service.jobs.wait(service.jobs.submit(statement, {"tenant_id": 7}, owner="acme").id, 60)
        assert service.as_("acme")("GET", f"/v1/jobs/{job.id}").json["value"] == 7


def test_a_caller_cannot_supply_the_owner_and_a_job_without_one_is_refused(world):
    globex = world.service.as_("globex")
    for body in ({"owner": "acme"}, {"params": {"owner": "acme"}}, {"where": {"tenant": {"eq": "acme"}}}):
        assert globex("POST", "/v1/exports", json=body).status_code == 422
    assert globex("POST", "/v1/jobs", json={"task": "orders", "owner": "acme"}).status_code == 422
    reply = globex("POST", "/v1/exports?owner=acme", json={"where": {"id": {"in": [0, 1]}}})
    assert globex("GET", world.service.finish(globex, reply)["result"]).text.split() == ["id,note", "1,globex"]

    assert Client(create_app(world.service.jobs, auth=open_access)).post("/v1/exports", json={}).status_code == 422
    with pytest.raises(InvalidRequest):
        world.service.jobs.submit("orders")


@pytest.mark.parametrize("answer", [True, False, "", 1.5, b"acme", ["acme"], object()], ids=lambda each: str(each)[:8])
def test_an_auth_that_returns_something_else_lets_nobody_in(world, answer):
    for auth in (lambda request: answer, lambda request: Caller(answer), lambda request: Caller("acme", admin="no")):
        assert Client(create_app(world.service.jobs, auth=auth)).get("/v1/jobs").status_code == 500


def test_behind_one_owners_twenty_jobs_anothers_first_takes_the_next_free_worker(manager, tmp_path):
    with manager(workers=2, shutdown_deadline=0) as jobs:
        first = jobs.submit("until_file", {"path": str(tmp_path / "go")}, owner="acme")
        backlog = [jobs.submit("sleep", owner="acme") for _ in range(21)]
        eventually(lambda: len(jobs.list(status="running")) == 2)
        late = jobs.submit("sleep", owner="globex")
        (tmp_path / "go").touch()
        jobs.wait(first.id, 30)
        assert {job.id for job in jobs.list(status="running")} == {backlog[0].id, late.id}


def test_an_owner_at_its_limit_gets_429_and_others_do_not(tmp_path):
    with Tenants(tmp_path, workers=0, owner_limit=2) as service:
        acme = service.as_("acme")
        first, _, refused = (acme("POST", "/v1/exports") for _ in range(3))
        assert (refused.status_code, refused.headers["Retry-After"]) == (429, "5")
        assert service.as_("globex")("POST", "/v1/exports").status_code == 202
        acme("DELETE", first.location)
        assert acme("POST", "/v1/exports").status_code == 202


def test_a_job_says_whether_this_caller_can_retry_it(tmp_path):
    with Tenants(tmp_path) as service:
        jobs, allowed = service.jobs, {"acme"}
        jobs.task(lambda ctx: 1 / 0, name="public", http=True, allow=lambda owner: owner in allowed)
        jobs.task(lambda ctx: 1 / 0, name="private")
        public, private, done = (jobs.wait(jobs.submit(t, owner="acme").id, 60) for t in ("public", "private", "echo"))

        def offered_and_accepted(caller, job):
            path = f"/v1/jobs/{job.id}"
            return caller("GET", path).json.get("can_retry", False), caller("POST", f"{path}/retry").status_code == 202

        acme = service.as_("acme")
        assert offered_and_accepted(acme, public) == (True, True)
        assert offered_and_accepted(service.as_("root", admin=True), public) == (False, False)
        allowed.clear()
        assert {offered_and_accepted(acme, job) for job in (public, private, done)} == {(False, False)}
