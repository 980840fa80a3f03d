import os
import shutil
import signal
import sys
import sysconfig
from pathlib import Path

import pytest

from exportjobs.store import read
from tests.support.processes import MissingProgram, eventually, free_port, program, server_folder, unprivileged
from tests.support.service import ROOT, Service

SLOW = 15
MODULES = Path("/usr/lib/apache2/modules")


def uwsgi(stage, *options, **settings):
    command = [program("uwsgi"), "--http-socket", "127.0.0.1:{port}", "--module", "tests.hosts.site:app"]
    command += ["--add-header", "Connection: close"]  # or it closes each connection unannounced
    return stage.serve([*command, "--virtualenv", sys.prefix, "--threads", "6", "--need-app", *options], **settings)


@pytest.mark.parametrize("options", [("--master",), ("--master", "--lazy-apps")], ids=" ".join)
def test_each_uwsgi_worker_starts_unasked_and_drains_at_the_stop(stage, options):
    jobs = [stage.submit("sleep"), stage.submit("until_closing")]
    server = uwsgi(stage, *options, "--processes", "2", "--die-on-term", workers=1, shutdown_deadline=0.6)
    assert {stage.runner(job) for job in jobs} == stage.live()
    assert len(stage.live() - {server.pid}) == 2
    assert server.stop(timeout=SLOW) == 0
    assert [stage.state(job) for job in jobs] == [("queued", 0), ("succeeded", 1)]


def test_uwsgi_with_no_master_starts_unasked_and_drains(stage):
    job = stage.submit("sleep")
    server = uwsgi(stage, shutdown_deadline=0)
    stage.reaches(job, "running")
    server.stop(signal.SIGINT, SLOW)
    assert stage.state(job) == ("queued", 0)


def test_a_uwsgi_reload_is_not_held_up_by_a_stream_and_cancels_nothing(stage):
    server = uwsgi(stage, "--master", on_shutdown="cancel", shutdown_deadline=0)
    assert server.request("GET", "/threads").text == "6"
    job = server.submit("sleep")
    old = stage.runner(job)
    with server.request("GET", f"/v1/jobs/{job}/events", stream=True):
        server.popen.send_signal(signal.SIGHUP)
        eventually(lambda: stage.live() - {old}, 30)
    assert stage.runner(job) != old
    assert stage.state(job) == ("running", 1)


def test_on_shutdown_cancel_applies_to_a_uwsgi_stop_and_not_to_recycling(stage):
    job = stage.submit("steps", count=9)
    options = ("--master", "--max-requests", "2", "--min-worker-lifetime", "0")
    server = uwsgi(stage, *options, on_shutdown="cancel", shutdown_deadline=0)
    old = stage.runner(job)
    eventually(lambda: read.payload(stage.jobs.store, job).checkpoint == "1")
    for _ in range(2):
        server.request("GET", "/healthz")
    eventually(lambda: stage.live() - {old})
    stage.reaches(job, "running", attempt=1)
    # The job must have begun, since a claim that has not begun costs no attempt.
    eventually(lambda: read.payload(stage.jobs.store, job).checkpoint == "2")
    server.stop(signal.SIGINT, SLOW)
    assert stage.state(job) == ("canceled", 1)


@pytest.fixture
def apache_stage(new_stage):
    folder = server_folder("apache")
    with new_stage(folder) as stage:
        yield stage
    shutil.rmtree(folder)


def apache(stage, **settings):
    module = MODULES / "mod_wsgi.so-{}.{}".format(*sys.version_info)
    if not module.exists():
        raise MissingProgram(f"{module.name} is not installed")
    folder, port = stage.folder, free_port()
    user = unprivileged() or {"user": os.getuid(), "group": os.getgid()}
    shutil.copytree(ROOT / "exportjobs", folder / "code/exportjobs")  # its user may not see our own folder
    shutil.copytree(ROOT / "tests", folder / "code/tests")
    (folder / "site.wsgi").write_text("from tests.hosts.site import app as application\n")
    (folder / "httpd.conf").write_text(f"""
        ServerName localhost
        Listen 127.0.0.1:{port}
        User #{user["user"]}
        Group #{user["group"]}
        PidFile {folder}/httpd.pid
        DefaultRuntimeDir {folder}
        ErrorLog {folder}/{port}.log
        LoadModule mpm_event_module {MODULES}/mod_mpm_event.so
        LoadModule authz_core_module {MODULES}/mod_authz_core.so
        LoadModule wsgi_module {module}
        WSGIPythonHome /usr
        WSGIRestrictEmbedded On
        WSGISocketPrefix {folder}/wsgi
        WSGIDaemonProcess site threads=6 home={folder} python-path={folder}/code:{sysconfig.get_path("purelib")}
        WSGIScriptAlias / {folder}/site.wsgi process-group=site application-group=%{{GLOBAL}}
    """)
    (folder / f"{port}.log").touch()
    for path in folder.rglob("*"):
        os.chown(path, user["user"], user["group"])
    command = [program("apache2"), "-f", folder / "httpd.conf", "-DFOREGROUND"]
    stage.processes.append(Service(command, folder, port, **stage.settings | settings))
    return stage.processes[-1]


def test_mod_wsgi_starts_unasked_and_drains_within_apaches_three_seconds(apache_stage):
    stage = apache_stage
    brief, long = stage.submit("until_closing"), stage.submit("sleep")
    server = apache(stage, shutdown_deadline=600)
    server.until(lambda: stage.live() or "Traceback" in server.output)
    assert stage.live() == {stage.runner(brief)} == {stage.runner(long)}
    assert server.request("GET", "/threads").text == "6"
    with server.request("GET", f"/v1/jobs/{long}/events", stream=True):
        server.stop(timeout=SLOW)
    assert (stage.state(brief), stage.state(long)) == (("succeeded", 1), ("queued", 0))
