"""Installing exportjobs never upgrades a library under an old Flask. It says what to upgrade when it needs more."""

import configparser
import subprocess
import sys

import pytest

from tests.support.service import ROOT, environment


def test_a_plain_install_takes_any_version_of_flasks_libraries():
    setup = configparser.ConfigParser()
    setup.read(ROOT / "setup.cfg")
    assert {"click", "itsdangerous", "werkzeug"} <= set(setup["options"]["install_requires"].split())


@pytest.mark.parametrize(
    ("library", "version", "code"),
    [
        ("click", "7.1.2", "import exportjobs.cli"),
        ("werkzeug", "1.0.1", "from exportjobs import *; create_app(Manager(), auth=open_access)"),
    ],
)
def test_a_library_that_is_too_old_is_named_with_the_cure(tmp_path, library, version, code):
    (info := tmp_path / f"{library}-{version}.dist-info").mkdir()  # `python -c` looks in its own folder first.
    (info / "METADATA").write_text(f"Name: {library}\nVersion: {version}\n")
    ended = subprocess.run(
        [sys.executable, "-c", code], cwd=tmp_path, env=environment(), capture_output=True, text=True
    )
    assert f"ConfigError: exportjobs needs {library}" in ended.stderr
    assert f"this is {version}" in ended.stderr
    assert "pip install 'flask>=2'" in ended.stderr
