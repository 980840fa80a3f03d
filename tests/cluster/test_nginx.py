"""The nginx configuration in docs/deployment.md, as it is written there."""

import json
import re

import requests
import trustme

from exportjobs import Manager
from exportjobs.store import credentials
from tests.support.processes import Process, eventually, free_port, listening, program
from tests.support.service import ROOT, serve
from tests.support.tenants import token_of

AROUND = """
daemon off; master_process off; pid nginx.pid; error_log error.log info;
events {}
http {
    access_log off;
    client_body_temp_path temp; proxy_temp_path temp; fastcgi_temp_path temp; uwsgi_temp_path temp; scgi_temp_path temp;
    %s
}"""
APP = "from exportjobs import Manager\nfrom tests.support import tasks\njobs = tasks.register(Manager())"


def configure(folder, port, upstream):
    [block] = re.findall(r"```nginx\n(.*?)```", (ROOT / "docs/deployment.md").read_text(), re.DOTALL)
    ours = {"443": f"127.0.0.1:{port}", "8000": str(upstream), "/etc/ssl": str(folder), "/var/log/nginx": str(folder)}
    (folder / "nginx.conf").write_text(AROUND % re.sub("|".join(ours), lambda match: ours[match[0]], block))
    authority = trustme.CA()
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(folder / "exports.pem")
    authority.cert_pem.write_to_path(folder / "ca.pem")


def test_the_api_works_behind_it_and_its_logs_hold_no_link_token(tmp_path):
    command, port = [program("nginx"), "-p", tmp_path, "-c", "nginx.conf", "-e", "error.log"], free_port()
    url, store = f"https://127.0.0.1:{port}", f"sqlite:///{tmp_path}/jobs.db"
    (tmp_path / "shop.py").write_text(APP)
    key = credentials.create_key(Manager(store=store).store, "acme")

    with serve(tmp_path, "--app", "shop:jobs", store=store) as service, requests.Session() as http:
        configure(tmp_path, port, service.port)
        http.trust_env, http.verify = False, str(tmp_path / "ca.pem")
        http.headers.update({"Authorization": f"Bearer {key}", "Origin": url})
        with Process(command, tmp_path / "nginx.out") as nginx:
            nginx.until(lambda: listening(port))

            slow = url + http.post(f"{url}/v1/jobs", json={"task": "sleep"}).headers["Location"]
            with http.get(f"{slow}/events", stream=True, timeout=30) as stream:
                events = (json.loads(line[5:]) for line in stream.iter_lines(None) if line.startswith(b"data:"))
                assert "finished_at" not in next(events)  # it came while the job was unfinished, so unbuffered
                http.delete(slow)
                assert list(events)[-1]["status"] == "canceled"

            job = url + http.post(f"{url}/v1/jobs", json={"task": "write"}).headers["Location"]
            link = eventually(lambda: http.get(job, headers={"Prefer": "wait=30"}).json().get("result"))
            assert http.get(url + link).content == b"hello"
            assert http.get(url + link, headers={"Range": "bytes=3-"}).content == b"lo"
            service.kill()
            assert http.get(url + link).status_code == 502
            nginx.stop()

    logs = (tmp_path / "exportjobs.log").read_text() + (tmp_path / "error.log").read_text()
    assert '/file" 502' in logs
    assert token_of(link) not in logs
