import os
import re
import subprocess
import sys

import pytest
from openapi_spec_validator import validate
from werkzeug.test import Client

from exportjobs import Manager, SqlDataset, api_keys, create_app, open_access
from exportjobs.exports import ExportRequest
from exportjobs.exports.datasets.demo import write_orders
from exportjobs.store import credentials
from exportjobs.web import App
from exportjobs.web.route_table import ROUTES
from tests.support import tasks
from tests.support.service import environment
from tests.support.threaded import serving

CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"


@pytest.fixture
def jobs(tmp_path):
    """It knows only tasks that are harmless with any params."""
    write_orders(tmp_path / "shop.db", 20)
    with Manager(store=f"sqlite:///{tmp_path}/jobs.db", results=tmp_path / "results", queue_size=10_000) as jobs:
        jobs.register(SqlDataset("orders", source=f"sqlite:///{tmp_path}/shop.db", table="orders"))
        jobs.task(tasks.echo, http=True)
        jobs.task(tasks.fail, http=True)
        jobs.task(lambda ctx: tasks.write(ctx), name="write", http=True)
        yield jobs


@pytest.fixture
def document(jobs):
    return Client(create_app(jobs, auth=api_keys(jobs))).get("/openapi.json").json


def test_the_description_is_valid_and_names_every_route_but_the_consoles(document):
    validate(document)
    described = {(method.upper(), path) for path, methods in document["paths"].items() for method in methods}
    routes = {(route.method, route.path.replace("<", "{").replace(">", "}")) for route in ROUTES}
    assert routes - described == {("GET", "/"), ("GET", "/console/{name}"), ("GET", "/console/jobs/{job_id}")}
    assert all(operation["summary"] for methods in document["paths"].values() for operation in methods.values())


def test_the_schemas_are_those_of_the_types_that_check_requests(document):
    schemas = document["components"]["schemas"]
    request = schemas["DatasetRequest"]
    assert set(request["properties"]) == {*ExportRequest.__struct_fields__, "dataset", "webhook_url", "notify"}
    assert request["additionalProperties"] is False
    assert "parquet" in request["properties"]["format"]["enum"]
    assert "replayed" not in schemas["Job"]["properties"]


def test_the_server_is_the_mount_prefix_of_each_request(jobs):
    client = Client(create_app(jobs, auth=open_access))
    for prefix, url in (("/big exports", "/big%20exports"), ("", "/")):
        assert client.get("/openapi.json", environ_overrides={"SCRIPT_NAME": prefix}).json["servers"] == [{"url": url}]


def test_open_access_asks_for_no_key(jobs, document):
    assert document["security"] == [{"bearer": []}]
    assert Client(create_app(jobs, auth=open_access)).get("/openapi.json").json["security"] == [{}]


def test_schemathesis_finds_no_500_and_no_reply_outside_the_description(jobs, tmp_path, monkeypatch):
    known = [jobs.wait(jobs.submit(task, owner="acme").id).id for task in ("orders", "write", "echo", "fail")]
    key = credentials.create_key(jobs.store, "acme", admin=True)
    submit, app, accepted = jobs.submit, App(jobs, api_keys(jobs)), []

    def submit_with_no_webhook(task, *args, webhook_url=None, **options):
        assert webhook_url is None, "the hook let a generated address through"
        accepted.append(job := submit(task, *args, **options))
        jobs.wait(job.id)  # so that the owner's limit is never met, and no stream stays open
        return job

    monkeypatch.setattr(jobs, "submit", submit_with_no_webhook)
    options = {
        "checks": CHECKS,
        "header": f"Authorization: Bearer {key}",
        "seed": os.environ.get("FUZZ_SEED", 1),
        "max-examples": os.environ.get("FUZZ_EXAMPLES", 12),
        "phases": "coverage,fuzzing",
        "max-redirects": 0,
        "generation-database": "none",
        "suppress-health-check": "all",
    }
    hooks = {"SCHEMATHESIS_HOOKS": "tests.support.fuzzing", "KNOWN_JOBS": " ".join(known), "NO_PROXY": "127.0.0.1"}
    with serving(app) as url:
        command = [sys.executable, "-m", "schemathesis.cli", "run", f"{url}/openapi.json"]
        command += [f"--{name}={value}" for name, value in options.items()]
        run = subprocess.run(command, env=environment() | hooks, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr
    assert int(re.search(r"(\d+) generated", run.stdout)[1]) > 200
    assert "orders" in {job.task for job in accepted}
    assert not [job for job in jobs.list() if job.error_code == "internal_error" and job.task != "fail"]
