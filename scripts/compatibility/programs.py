"""Installing the real servers and libraries, once, in a folder that is kept between runs."""

import json
import os
import platform
import re
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from tests.support.processes import program

# Database servers run as `nobody` when the tests run as root, so this cannot be under a private home.
CACHE = Path(os.environ.get("COMPAT_CACHE", "/var/tmp/exportjobs-compat"))


def conda(name, package):
    """Install a package from conda-forge, and return the path of its program of that name.

    These servers are built only for x86. On other processors, each of the package's programs gets a script that runs
    it under QEMU, in a folder where they find one another.
    """
    prefix = CACHE / name
    if not (prefix / "installed").exists():
        command = [program("micromamba"), "create", "-qy", "-p", prefix, "--platform", "linux-64", "-c", "conda-forge"]
        variables = os.environ | {"CONDA_OVERRIDE_GLIBC": "2.28"}
        subprocess.run([*command, package, "sysroot_linux-64=2.28"], check=True, env=variables)
        (prefix / "installed").touch()
    if platform.machine() == "x86_64":
        return prefix / "bin" / name
    emulator = [apt("qemu-x86_64-static", "qemu-user-static"), "-L", prefix / "x86_64-conda-linux-gnu/sysroot"]
    (prefix / "emulated").mkdir(exist_ok=True)
    for binary in (prefix / "bin").iterdir():
        if not (script := prefix / "emulated" / binary.name).exists():
            script.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, [*emulator, "-0", script, binary]))} "$@"\n')
            script.chmod(0o755)
    return prefix / "emulated" / name


def mysqld():
    """Return MySQL's server. Beside it goes an empty data folder, which takes far longer to make than to copy."""
    server = conda("mysqld", "mysql-server=8.4")
    base = server.parents[1]
    if not (base / "empty").exists():
        shutil.rmtree(draft := base / "draft", ignore_errors=True)
        folders = [f"--basedir={base}", f"--datadir={draft}"]
        options = ["--initialize-insecure", "--innodb-use-native-aio=0", "--innodb-redo-log-capacity=8M"]
        subprocess.run([server, "--no-defaults", *folders, *options], check=True, capture_output=True)
        subprocess.run(["chmod", "-R", "a+rX", draft], check=True)
        draft.rename(base / "empty")
    return server


def minio():
    """Return the variables with which the tests start MinIO and set up its user."""
    return {"TEST_MINIO": conda("minio", "minio-server"), "TEST_MC": conda("mc", "minio-client")}


def apt(name, package):
    """Return the path of a program, after installing its Debian package if it is missing."""
    if not shutil.which(name):
        subprocess.run(["apt-get", "update", "-qq"], check=True)
        subprocess.run(["apt-get", "install", "-qq", "--no-install-recommends", package], check=True)
    return program(name)


def npm(*packages):
    """Install packages from npm. Return the folder for NODE_PATH, and each package's version."""
    modules = CACHE / "npm/node_modules"
    if missing := [package for package in packages if not (modules / package).exists()]:
        command = [apt("npm", "npm"), "install", "--silent", "--ignore-scripts", "--prefix", modules.parent, *missing]
        subprocess.run(command, check=True)
    return modules, {each: json.loads((modules / each / "package.json").read_text())["version"] for each in packages}


def pip(package, *options):
    """Install a Python package in a folder of its own, and return the folder."""
    folder = CACHE / "pip" / package
    if not folder.exists():
        subprocess.run(
            [sys.executable, "-m", "pip", "install", "-q", "--target", folder, *options, package], check=True
        )
    return folder


def version(path):
    output = subprocess.check_output([path, "--version"], text=True)
    return re.search(r"\s(\d+\.[\d.]+|RELEASE\S+)", output)[1]
