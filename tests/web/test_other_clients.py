"""Other people's programs read our links and follow our description, with results in a folder and in S3."""

import hashlib
import importlib
import json
import subprocess
import sys
import urllib.request
from importlib.metadata import files
from types import SimpleNamespace

import duckdb
import pandas as pd
import polars as pl
import pytest
import requests
from azure.core import PipelineClient
from azure.core.pipeline.policies import HeadersPolicy, RequestIdPolicy
from azure.core.polling import LROPoller
from azure.core.polling.base_polling import LROBasePolling
from azure.core.rest import HttpRequest

from exportjobs import Client, RowsDataset
from tests.support.processes import program
from tests.support.s3 import aws_variables
from tests.support.tenants import Tenants
from tests.support.threaded import serving

ROWS = [{"id": number, "name": f"é {number}"} for number in range(3000)]
FILES = {
    "csv": {},
    "csv.gz": {"compression": "gzip"},
    "csv.zst": {"compression": "zstd"},
    "jsonl": {"format": "jsonl"},
    "jsonl.gz": {"format": "jsonl", "compression": "gzip"},
    "jsonl.zst": {"format": "jsonl", "compression": "zstd"},
    "parquet": {"format": "parquet"},
    "xlsx": {"format": "xlsx"},
}
PANDAS = {
    "csv": pd.read_csv,
    "jsonl": lambda link: pd.read_json(link, lines=True),
    "parquet": pd.read_parquet,
    "xlsx": pd.read_excel,
}
POLARS = {
    "csv": pl.read_csv,
    "jsonl": pl.read_ndjson,
    "parquet": pl.read_parquet,
    "xlsx": lambda link: pl.read_excel(link, engine="openpyxl"),
}
in_s3 = pytest.mark.parametrize("site", ["s3"], indirect=True)
in_a_folder = pytest.mark.parametrize("site", ["folder"], indirect=True)


@pytest.fixture(scope="module", params=["folder", "s3"])
def site(request, tmp_path_factory):
    """A service with API keys, and a finished job for each of `FILES`."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("no_proxy", "127.0.0.1")
        settings = {}
        if request.param == "s3":
            s3 = request.getfixturevalue("s3")
            settings["results"] = f"s3://{s3.create_bucket()}/results"
            for name, value in aws_variables(s3.port).items():
                patch.setenv(name, value)
        with Tenants(tmp_path_factory.mktemp("site"), **settings) as service, serving(service.app) as url:
            service.jobs.register(RowsDataset("rows", rows=lambda ctx: ROWS, columns=["id", "name"]))
            key = service.key("acme")
            with Client(url, key) as client:
                jobs = {kind: client.export("rows", **asked).wait() for kind, asked in FILES.items()}
            links = {kind: url + job.result for kind, job in jobs.items()}
            yield SimpleNamespace(url=url, key=key, login={"Authorization": f"Bearer {key}"}, jobs=jobs, links=links)


@pytest.mark.parametrize("kind", FILES)
def test_pandas_reads_a_link(site, kind):
    assert PANDAS[kind.partition(".")[0]](site.links[kind]).to_dict("records") == ROWS


@pytest.mark.parametrize("kind", FILES)
def test_polars_reads_a_link(site, kind):
    assert POLARS[kind.partition(".")[0]](site.links[kind]).to_dicts() == ROWS


@pytest.mark.parametrize("kind", [kind for kind in FILES if kind != "xlsx"])
def test_duckdb_reads_a_link(site, kind):
    (httpfs,) = (file.locate() for file in files("duckdb-extension-httpfs") if file.suffix == ".duckdb_extension")
    with duckdb.connect(config={"autoinstall_known_extensions": False}) as database:
        database.load_extension(str(httpfs))
        rows = database.sql(f"FROM '{site.links[kind]}'").fetchall()
    assert rows == [tuple(row.values()) for row in ROWS]


def test_wget_saves_a_link_under_the_files_name_and_both_it_and_urllib_can_send_a_key(site, tmp_path):
    job, wget = site.jobs["csv.gz"], [program("wget"), "--no-config", "--no-hsts", "--quiet"]
    unsigned = f"{site.url}/v1/jobs/{job.id}/file"
    subprocess.run([*wget, site.links["csv.gz"]], cwd=tmp_path, check=True)
    subprocess.run([*wget, f"--header=Authorization: Bearer {site.key}", unsigned], cwd=tmp_path, check=True)
    saved = {path.name: hashlib.sha256(path.read_bytes()).hexdigest() for path in tmp_path.iterdir()}
    assert saved == {"rows.csv.gz": job.file.sha256, "file": job.file.sha256}
    with urllib.request.urlopen(urllib.request.Request(unsigned, headers=site.login)) as reply:
        assert (reply.url, hashlib.sha256(reply.read()).hexdigest()) == (unsigned, job.file.sha256)


def test_head_and_get_have_one_etag_and_conditions_take_it_or_the_digest(site):
    link = site.links["csv"]
    etag = requests.head(link).headers["ETag"]
    assert requests.get(link).headers["ETag"] == requests.get(link, headers=site.login).headers["ETag"] == etag
    for tag in (etag, f'"{site.jobs["csv"].file.sha256}"'):
        for login in ({}, site.login):
            for condition in ("If-Match", "If-Range"):
                part = requests.get(link, headers=login | {condition: tag, "Range": "bytes=3-6"})
                assert (part.status_code, part.content, part.headers["ETag"]) == (206, b"name", tag)
            assert requests.get(link, headers=login | {"If-None-Match": tag}).status_code == 304
    assert requests.get(link, headers={"If-Match": '"other"'}).status_code == 412


@in_s3
def test_a_request_with_a_key_is_redirected_only_if_it_prefers_that(site):
    for headers, status in [({}, 302), (site.login, 200), (site.login | {"Prefer": "redirect"}, 302)]:
        assert requests.get(site.links["csv"], headers=headers, allow_redirects=False).status_code == status


@in_a_folder
def test_a_generic_poller_of_long_running_operations_waits_for_the_end(site):
    body = {"task": "sleep", "params": {"seconds": 0.3}}
    with PipelineClient(site.url, policies=[HeadersPolicy(site.login), RequestIdPolicy()]) as client:
        request = HttpRequest("POST", f"{site.url}/v1/jobs", json=body)
        accepted = client.send_request(request, _return_pipeline_response=True)
        polling = LROBasePolling(0, path_format_arguments={"url": site.url})
        poller = LROPoller(client, accepted, lambda reply: reply.http_response.json(), polling)
        assert poller.result(60)["status"] == "succeeded"


@in_a_folder
def test_a_generated_client_submits_polls_and_downloads(site, tmp_path, monkeypatch):
    (tmp_path / "config.json").write_text(json.dumps({"post_hooks": []}))
    options = ["--url", f"{site.url}/openapi.json", "--config", "config.json", "--meta", "none", "--fail-on-warning"]
    command = [sys.executable, "-m", "openapi_python_client", "generate", *options, "--output-path", "generated"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert run.returncode == 0, run.stdout + run.stderr

    monkeypatch.syspath_prepend(tmp_path)
    submit, show, download = (
        importlib.import_module(f"generated.api.default.{name}") for name in ("submit_export", "show_job", "download")
    )
    models = sys.modules["generated.models"]
    where = models.DatasetRequestWhere.from_dict({"id": {"in": [7]}})
    body = models.DatasetRequest(dataset="rows", where=where, options=models.Options())
    assert body.to_dict() == {"dataset": "rows", "where": {"id": {"in": [7]}}, "options": {}}
    with sys.modules["generated"].AuthenticatedClient(site.url, site.key) as client:
        accepted = submit.sync_detailed(client=client, body=body)
        assert accepted.status_code == 202, accepted.content
        job = show.sync(accepted.parsed.id, client=client, prefer="wait=30")
        assert (job.status, job.file.rows) == ("succeeded", 1)
        assert download.sync(job.id, client=client).payload.read().decode().splitlines() == ["id,name", "7,é 7"]
