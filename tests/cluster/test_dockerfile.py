"""The Dockerfile's own commands, run in a clean virtual environment. No image is built."""

import json
import re
import shutil
import sqlite3
import subprocess
import time

import pytest

from exportjobs.cli.loopback import is_loopback
from tests.support.installs import Install
from tests.support.service import ROOT

DOCKERFILE = (ROOT / "Dockerfile").read_text().replace("\\\n", "")
CONFIG = """
[datasets.endless]
source = "sqlite:///shop.db"
query = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n) SELECT i FROM n WHERE i < 0"
"""


def instructions(name):
    return re.findall(rf"^{name} (.*)", DOCKERFILE, re.MULTILINE)


@pytest.fixture(scope="module")
def image(tmp_path_factory):
    """The environment that the COPY lines and the install line leave."""
    root = tmp_path_factory.mktemp("image")
    (root / "src").mkdir()
    allowed = (ROOT / ".dockerignore").read_text().split()
    for *names, target in map(str.split, instructions("COPY")):
        for name in names:
            assert f"!{name}" in allowed
            (shutil.copytree if (ROOT / name).is_dir() else shutil.copy)(ROOT / name, f"{root}{target}")
    image = Install(root / "venv")
    image.check(instructions("RUN")[0].replace("/src", f"{root}/src"), root)
    yield image
    shutil.rmtree(root)


def start(image, folder, arguments):
    """As the image would, but on loopback."""
    [program], [health] = json.loads(instructions("ENTRYPOINT")[0]), instructions("HEALTHCHECK")
    arguments = [word.replace("0.0.0.0:8000", "127.0.0.1:{port}") for word in arguments]
    service = image.start(program, arguments, folder)
    python, *check = json.loads(health.partition("CMD")[2].replace("8000", str(service.port)))
    service.is_healthy = lambda: subprocess.run([image.programs / python, *check], capture_output=True).returncode == 0
    return service


def test_the_default_command_exports_and_is_healthy_until_it_stops(image, tmp_path):
    command = json.loads(instructions("CMD")[0])
    assert not is_loopback(command[command.index("--bind") + 1])  # which is what turns the demo's keys on

    with start(image, tmp_path, command) as service:
        job = service.request("POST", "/v1/exports", json={"rows": 10}).json()
        assert service.reaches(job["id"])["file"]["rows"] == 10
        assert service.request("GET", "/").headers["Content-Type"].startswith("text/html")
        assert service.is_healthy()
        assert service.stop() == 0
        assert not service.is_healthy()


def test_with_a_config_keys_are_on_and_sigterm_ends_a_busy_service_within_ten_seconds(image, tmp_path):
    sqlite3.connect(tmp_path / "shop.db").close()
    (tmp_path / "exportjobs.toml").write_text(CONFIG)

    with start(image, tmp_path, ["serve", "--config", "exportjobs.toml", "--bind", "0.0.0.0:8000"]) as service:
        assert service.request("POST", "/v1/exports", json={}).status_code == 401
        key = (tmp_path / "exportjobs-data/admin.key").read_text().strip()
        service.http.headers["Authorization"] = f"Bearer {key}"
        service.reaches(service.request("POST", "/v1/exports", json={}).json()["id"], "running")

        began = time.monotonic()
        assert service.stop() == 0
        assert time.monotonic() - began < 10
