"""Keys, links, and what the service leaves on the disk and in its logs."""

import os
import stat
import subprocess
import sys

import pytest
from werkzeug.exceptions import NotFound
from werkzeug.middleware.dispatcher import DispatcherMiddleware
from werkzeug.middleware.proxy_fix import ProxyFix
from werkzeug.test import Client

from exportjobs import create_app
from exportjobs.store import credentials
from tests.support.processes import eventually
from tests.support.service import EXPORTJOBS, environment, serve
from tests.support.tenants import Tenants, token_of


def test_a_revoked_key_is_refused_at_once_by_every_manager_on_the_store(store_url, tmp_path):
    with Tenants(tmp_path, store=store_url) as one, Tenants(tmp_path, store=store_url) as two:
        kept, key = one.key("acme"), one.key("acme")
        assert [each.with_key(key)("GET", "/v1/jobs").status_code for each in (one, two)] == [200, 200]
        credentials.revoke_key(one.jobs.store, key[:11])
        assert [each.with_key(key)("GET", "/v1/jobs").status_code for each in (one, two)] == [401, 401]
        assert two.with_key(kept)("GET", "/v1/jobs").status_code == 200


def test_a_link_works_in_every_process_and_after_a_restart_until_its_secret_is_rotated(store_url, tmp_path):
    with Tenants(tmp_path, store=store_url) as first:
        job = first.run(first.as_("acme"), "write")
    with Tenants(tmp_path, store=store_url) as one, Tenants(tmp_path, store=store_url) as two:
        nobody = two.with_key(None)
        assert nobody("GET", job["result"]).text == "hello"
        credentials.rotate_secret(one.jobs.store, "links")
        assert nobody("GET", job["result"]).status_code == 403
        assert nobody("GET", one.as_("acme")("GET", f"/v1/jobs/{job['id']}").json["result"]).text == "hello"


def test_a_link_expires_and_the_status_has_a_fresh_one(tmp_path):
    with Tenants(tmp_path, link_ttl=0.1) as brief, Tenants(tmp_path) as usual:
        job, nobody = brief.run(brief.as_("acme"), "write"), brief.with_key(None)
        eventually(lambda: "expired" in nobody("GET", job["result"]).text, every=0.1)
        assert nobody("GET", usual.as_("acme")("GET", f"/v1/jobs/{job['id']}").json["result"]).text == "hello"


def test_a_real_service_keeps_keys_hashed_files_private_and_tokens_out_of_its_log(tmp_path):
    def keys(*words):
        return subprocess.check_output([*EXPORTJOBS, "keys", *words], cwd=tmp_path, env=environment(), text=True)

    umask = os.umask(0)
    try:
        printed = keys("create", "acme")
        service = serve(tmp_path, "--app", "tests.support.app:jobs", "--processes", "2", "--access-log")
    finally:
        os.umask(umask)
    with service:
        (key,) = printed.splitlines()
        service.http.headers["Authorization"] = f"Bearer {key}"
        job = service.reaches(service.submit("write"))
        assert service.request("GET", job["result"]).text == "hello"
        with service.request("GET", f"/v1/jobs/{service.submit('sleep')}/events", stream=True) as stream:
            keys("revoke", key)
            assert {service.request("GET", "/v1/jobs").status_code for _ in range(20)} == {401}
            assert "succeeded" not in stream.text  # it ends, though its job does not

        made = [tmp_path / "exportjobs-data", *(tmp_path / "exportjobs-data").rglob("*")]
        assert {stat.S_IMODE(path.stat().st_mode) for path in made} == {0o600, 0o700}
        assert not any(key[12:].encode() in path.read_bytes() for path in made if path.is_file())
        assert f"{job['id']}/file" in service.output
        assert key not in service.output and token_of(job["result"]) not in service.output


@pytest.mark.parametrize(
    ("wrap", "path", "options"),
    [
        (lambda app: DispatcherMiddleware(NotFound(), {"/a/b": app}), "/a/b", {}),
        (lambda app: app, "", {"base_url": "http://localhost/a/b/"}),
        (lambda app: ProxyFix(app, x_prefix=1), "", {"headers": {"X-Forwarded-Prefix": "/a/b"}}),
    ],
    ids=["DispatcherMiddleware", "SCRIPT_NAME", "ProxyFix"],
)
def test_every_link_is_right_under_a_prefix(tmp_path, wrap, path, options):
    with Tenants(tmp_path) as service:
        client = Client(wrap(create_app(service.jobs, auth=lambda request: "acme")))

        def follow(link):
            assert link.startswith("/a/b/v1/")
            return client.get(path + link.removeprefix("/a/b"), buffered=True, **options)

        older, newer = (client.post(f"{path}/v1/jobs", json={"task": "write"}, **options) for _ in range(2))
        service.jobs.wait(newer.json["id"], 30)
        assert follow(follow(newer.location).json["result"]).text == "hello"
        assert '"result":"/a/b/v1/' in follow(f"{newer.location}/events").text
        assert follow(follow("/a/b/v1/jobs?limit=1").json["next"]).json["jobs"][0]["id"] == older.json["id"]


def test_embedding_changes_no_global_logging_or_interpreter_setting(tmp_path):
    script = """if True:
        import decimal, gc, locale, logging, os, pathlib, socket, sys, threading

        def settings():
            ours = logging.getLogger("exportjobs")
            return (
                [(each.level, each.handlers[:], each.filters[:], each.propagate) for each in (logging.root, ours)],
                logging.getLoggerClass(), logging.getLogRecordFactory(), logging.root.manager.disable,
                sys.getswitchinterval(), sys.getrecursionlimit(), sys.excepthook, threading.excepthook,
                threading.stack_size(), gc.isenabled(), gc.get_threshold(), gc.get_freeze_count(), os.umask(0o22),
                socket.getdefaulttimeout(), locale.setlocale(locale.LC_ALL), decimal.getcontext().prec, os.getcwd(),
            )

        os.umask(0o22)
        before = settings()
        import exportjobs.contrib.django, exportjobs.contrib.flask
        from tests.support.tenants import Tenants
        with Tenants(pathlib.Path.cwd()) as service:
            assert service.run(service.as_("acme"), "orders")["status"] == "succeeded"
            assert settings() == before, (settings(), before)"""
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment(), check=True)
