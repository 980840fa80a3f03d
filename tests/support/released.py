"""Earlier releases of exportjobs, taken from the repository's history."""

import io
import subprocess
import tarfile

from tests.support.processes import MissingProgram, program
from tests.support.service import ROOT

VERSION_1 = "77f0a6e"
VERSION_2 = "eed47e6"


def unpack(commit, folder):
    """Put that commit's package in `folder`, from where a process with it on `PYTHONPATH` imports it."""
    archive = subprocess.run([program("git"), "-C", ROOT, "archive", commit, "exportjobs"], capture_output=True)
    if archive.returncode:
        raise MissingProgram(f"this checkout's history lacks the commit {commit}")
    with tarfile.open(fileobj=io.BytesIO(archive.stdout)) as files:
        files.extractall(folder, filter="data")
    return folder
