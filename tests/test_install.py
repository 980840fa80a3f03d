"""A wheel, and an install from a git URL, each work with no extras and away from the checkout."""

import csv
import re
import shutil
from pathlib import Path

import pytest

from tests.support.installs import Install
from tests.support.processes import free_port, program
from tests.support.s3 import aws_variables
from tests.support.service import ROOT


def files_under(folder):
    return {path.relative_to(folder) for path in folder.rglob("*") if path.is_file() and path.suffix != ".pyc"}


@pytest.fixture(scope="module")
def root(tmp_path_factory):
    """Holds one environment and one demo database for both installs, and a copy of the working files to build from."""
    root = tmp_path_factory.mktemp("install")
    ignored = [pattern.rstrip("/") for pattern in (ROOT / ".gitignore").read_text().split()]
    shutil.copytree(ROOT, root / "source", ignore=shutil.ignore_patterns(".git", *ignored))
    yield root
    shutil.rmtree(root)


@pytest.fixture(scope="module")
def clean(root):
    return Install(root / "venv")


@pytest.fixture(scope="module", params=["wheel", "git"])
def install(request, clean, root):
    if request.param == "wheel":
        clean.check("pip wheel --no-deps --wheel-dir wheels ./source && pip install wheels/*.whl", root)
    else:
        git = f"{program('git')} -c user.name=test -c user.email=test@localhost -c commit.gpgsign=false"
        clean.check(f"{git} init && {git} add . && {git} commit --no-verify -m Source", root / "source")
        clean.check(f"pip install 'exportjobs @ git+file://localhost{root}/source'", root)
    yield clean
    clean.check("pip uninstall --yes exportjobs", root)


@pytest.fixture(scope="module")
def demo(install, root):
    with install.start("exportjobs", ["serve", "--demo", "--bind", "127.0.0.1:{port}"], root) as service:
        yield service


def test_every_file_of_the_package_ships_with_py_typed_among_them(install, root):
    package = Path(install.check("python -c 'import exportjobs; print(*exportjobs.__path__)'", root).strip())
    assert package.is_relative_to(root / "venv")
    assert files_under(package) == files_under(root / "source/exportjobs")
    assert (package / "py.typed").exists()
    assert not package.with_name("tests").exists()


def test_the_demo_exports(install, demo, tmp_path):
    saved = install.check(f"exportjobs export --url {demo.url} --rows 1000 -o orders.csv", tmp_path)
    assert "SHA-256 verified" in saved
    with open(tmp_path / "orders.csv", encoding="utf-8", newline="") as file:
        assert [int(row["id"]) for row in csv.DictReader(file)] == list(range(1, 1001))


@pytest.mark.parametrize(
    ("asked", "magic"),
    [
        ({"format": "xlsx"}, b"PK"),
        ({"format": "parquet", "options": {"timezone": "Europe/Paris"}}, b"PAR1"),
        ({"format": "jsonl", "compression": "gzip"}, b"\x1f\x8b"),
        ({"compression": "zstd"}, b"\x28\xb5\x2f\xfd"),
    ],
)
def test_no_format_needs_an_extra(demo, asked, magic):
    job = demo.reaches(demo.request("POST", "/v1/exports", json={"rows": 10} | asked).json()["id"])
    assert demo.request("GET", job["result"]).content.startswith(magic)


def test_the_console_is_served(demo, root):
    assert demo.request("GET", "/").headers["Content-Type"].startswith("text/html")
    files = [path for path in (root / "source/exportjobs/web/console").iterdir() if path.suffix != ".html"]
    assert files
    for path in files:
        served = demo.request("GET", f"/console/{path.name}").content
        served = re.sub(rb"(?m)^configure\(\{.*\}\);", b"configure({});", served)  # The service fills that in.
        assert re.sub(rb"\?v=[0-9a-f]{16}", b"", served) == path.read_bytes()  # Imports name the files' version.


@pytest.mark.parametrize("install", ["wheel"], indirect=True)
@pytest.mark.parametrize(
    ("line", "extra"),
    [
        ("exportjobs serve --source postgresql://{nowhere}/shop", "postgres"),
        ("exportjobs serve --source mysql://{nowhere}/shop", "mysql"),
        ("EXPORTJOBS_STORE=postgresql://{nowhere}/jobs exportjobs check", "postgres"),
        ("EXPORTJOBS_RESULTS=s3://bucket/results exportjobs check", "s3"),
    ],
)
def test_a_setting_that_needs_an_extra_gives_the_install_command(install, tmp_path, line, extra):
    port = free_port()
    result = install.run(line.format(nowhere=f"127.0.0.1:{port}"), tmp_path, **aws_variables(port))
    assert result.returncode == 2
    assert result.stderr.endswith(f'pip install ".[{extra}]"\n')
    assert "Traceback" not in result.stderr
