import re

import pytest
from werkzeug.test import Client

from exportjobs import Caller, api_keys, create_app, open_access
from exportjobs.exports.formats import FORMATS, Format


@pytest.fixture
def store_url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


@pytest.fixture
def stranger(jobs):
    return Client(create_app(jobs, auth=api_keys(jobs)))


def test_me_says_who_is_calling_and_never_refuses(jobs, stranger):
    nobody = {"signed_in": False, "owner": None, "admin": False}
    assert stranger.get("/v1/me").json == nobody | {"login": "key"}
    for auth, expected in (
        (lambda request: None, {}),
        (lambda request: 7, {"signed_in": True, "owner": "7"}),
        (lambda request: Caller("ops", admin=True), {"signed_in": True, "owner": "ops", "admin": True}),
        (open_access, {"signed_in": True, "admin": True}),
    ):
        assert Client(create_app(jobs, auth=auth)).get("/v1/me").json == nobody | {"login": "host"} | expected


def test_the_console_offers_a_format_that_is_only_listed_in_its_own_folder(stranger, monkeypatch):
    monkeypatch.setitem(FORMATS, "avro", Format("avro:Writer", "avro", "application/avro", label="Avro", typed=True))
    assert re.findall(r'name="format" value="(\w+)"([^>]*)>([^<]+)', stranger.get("/").text) == [
        ("csv", " checked data-compressible", "CSV"),
        ("xlsx", "", "Excel"),
        ("parquet", " data-typed", "Parquet"),
        ("jsonl", " data-compressible", "JSON Lines"),
        ("avro", " data-typed", "Avro"),
    ]


@pytest.mark.parametrize("path", ["/", "/console/main.js", "/console/page.css", "/console/icon.svg"])
def test_a_file_has_a_strict_policy_and_is_sent_again_only_if_changed(stranger, path):
    reply = stranger.get(path)
    policy = reply.headers["Content-Security-Policy"]
    assert policy.startswith("default-src 'none'") and "unsafe" not in policy
    assert stranger.get(path, headers={"If-None-Match": reply.headers["ETag"]}).status_code == 304


@pytest.mark.parametrize("name", ["missing.js", "index.html", "../app.py", "..%2Fapp.py", ""])
def test_nothing_else_is_served(stranger, name):
    assert stranger.get(f"/console/{name}").status_code == 404


def test_markup_in_a_mount_prefix_stays_text(stranger):
    page = stranger.get("/", environ_overrides={"SCRIPT_NAME": '/"><b>'}).text
    assert 'src="/%22%3E%3Cb%3E/console/main.js"' in page


def test_a_browser_keeps_a_scripts_imports_only_under_their_version(stranger):
    first = stranger.get("/console/button.js")
    imports = re.findall(r'^import .* from "\./(.*)";$', first.text, re.MULTILINE)
    assert first.headers["Cache-Control"] == "no-cache"
    assert len(imports) == first.text.count("\nimport ") > 0
    assert all("immutable" in stranger.get(f"/console/{name}").headers["Cache-Control"] for name in imports)
    assert stranger.get("/console/api.js?v=another").headers["Cache-Control"] == "no-cache"
