"""Clean virtual environments, in which the package is installed as a user would install it."""

import os
import subprocess
import sys

from tests.support.service import Service, environment


class Install:
    """A new virtual environment with nothing but pip in it, and no way to import the checkout."""

    def __init__(self, folder):
        self.programs = folder / "bin"
        subprocess.run([sys.executable, "-m", "venv", folder], check=True)

    def run(self, line, folder, **variables):
        """Run a shell line with the environment active."""
        # pip reads PIP_NO_COMPILE=0 as compile=0, which halves the time of an install.
        ours = {"PATH": f"{self.programs}:{os.environ['PATH']}", "PYTHONPATH": "", "PIP_NO_COMPILE": "0"}
        env = environment() | ours | variables
        return subprocess.run(line, shell=True, cwd=folder, env=env, capture_output=True, text=True)

    def check(self, line, folder):
        result = self.run(line, folder)
        assert result.returncode == 0, result.stdout + result.stderr
        return result.stdout

    def start(self, program, arguments, folder):
        return Service(["env", "-u", "PYTHONPATH", self.programs / program, *arguments], folder)
