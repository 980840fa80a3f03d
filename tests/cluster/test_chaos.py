import subprocess
import sys

import pytest

from tests.support.postgres import BIN
from tests.support.processes import program
from tests.support.service import ROOT, environment


@pytest.mark.parametrize("store", ["sqlite", "postgres"])
def test_a_short_chaos_run_loses_nothing(store):
    program("postgres", BIN)  # which skips the test if it is not installed
    options = ["--store", store, "--faults", "6", "--jobs", "100", "--seed", "1", "--seconds", "150"]
    command = [sys.executable, "-m", "scripts.faults", *options]
    ran = subprocess.run(command, cwd=ROOT, env=environment(), capture_output=True, text=True)

    assert ran.returncode == 0, ran.stdout + ran.stderr
    assert "passed" in ran.stdout
