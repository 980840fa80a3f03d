"""A view's job outlives the process that took the request, and a worker that is killed while it runs."""

from pathlib import Path

from exportjobs import Client
from tests.support.processes import Process
from tests.support.service import EXPORTJOBS, GUNICORN, Service, environment

SITE = """
import os, signal
from werkzeug.wrappers import Request, Response
from exportjobs import Background, Manager

@Request.application
def old_app(request):
    def lines():
        yield request.args["q"].encode()
        if not os.path.exists("killed"):
            open("killed", "w").close()
            os.kill(os.getpid(), signal.SIGKILL)
        yield b" for " + request.headers["Authorization"].encode()
    return Response(lines())

app = Background(old_app, Manager(), auth=lambda request: "ann", when=lambda request: True, secret="for tests")
"""


def test_a_worker_apart_finishes_the_file_after_both_have_been_killed(tmp_path):
    Path(tmp_path, "old.py").write_text(SITE)
    web = [*GUNICORN, "--threads=4", "--bind=127.0.0.1:{port}", "old:app"]
    worker = [*EXPORTJOBS, "worker", "--app", "old:app"], tmp_path / "worker.log"
    with Service(web, tmp_path, workers=0) as site, Client(f"{site.url}/exports", "key") as client:
        job_id = client.view("/report.txt?q=May").id
    with Process(*worker, cwd=tmp_path, env=environment()) as first:
        assert first.popen.wait(60) == -9, first.output
    with (
        Process(*worker, cwd=tmp_path, env=environment()),
        Service(web, tmp_path, workers=0) as site,
        Client(f"{site.url}/exports", "key") as client,
    ):
        job = client.get(job_id).wait(60)
        assert (job.attempt, job.save(tmp_path).read_text()) == (2, "May for Bearer key")
