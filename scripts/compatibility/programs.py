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

from tests.support.postgres import BIN as POSTGRES_BIN
from tests.support.processes import program

# Database servers run as `nobody` when the tests run as root, so this cannot be under a private home.
CACHE = Path(os.environ.get("COMPAT_CACHE", "/var/tmp/exportjobs-compat"))
DEBIAN_KEYS = "/usr/share/keyrings/debian-archive-keyring.gpg"


def claim_cache():
    """We run what is in the folder, so it must not be another user's."""
    CACHE.mkdir(parents=True, exist_ok=True)
    if CACHE.lstat().st_uid != os.geteuid():
        raise SystemExit(f"{CACHE} belongs to another user; set COMPAT_CACHE")


def conda(name, package):
    """Install a package from conda-forge, and return the path of its program of that name.

    These are built only for x86. On other processors the path is that of a script which runs the program under QEMU.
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
    if not (script := prefix / "emulated" / name).exists():
        script.parent.mkdir(exist_ok=True)
        _write_script(script, [*emulator, prefix / "bin" / name])
    return script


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


def postgres():
    """Return conda-forge's server on x86, and elsewhere that of Debian's next release. Under QEMU the first crashes."""
    if "TEST_POSTGRES_BIN" in os.environ:
        return Path(program("postgres", POSTGRES_BIN))
    if platform.machine() == "x86_64":
        return conda("postgres", "postgresql")
    root = debian("testing", "postgresql")
    [folder] = root.glob("usr/lib/postgresql/*/bin")
    [libraries] = root.glob("usr/lib/*-linux-gnu*")
    [loader] = libraries.glob("ld-linux*")
    # The programs need their own release's C library. They find each other by their names, so scripts take their place.
    if not (originals := folder.with_name("originals")).exists():
        folder.rename(originals)
        folder.mkdir()
        for original in originals.iterdir():
            script = folder / original.name
            _write_script(script, [loader, "--library-path", libraries, "--argv0", script, original])
    return folder / "postgres"


def old_sqlite():
    """Return an LD_PRELOAD with which Python uses Debian 11's SQLite.

    The system's own comes second, since Python's module names a few newer functions, which we never call.
    """
    roots = (debian("bullseye", "libsqlite3-0"), Path("/"))
    return " ".join(str(next(root.glob("usr/lib/*/libsqlite3.so.0"))) for root in roots)


def debian(release, package):
    """Unpack a package of another Debian release in a folder, with all that it needs, and return the folder."""
    home = CACHE / f"{release}-{package}"
    if not (home / "installed").exists():
        for folder in ("lists/partial", "archives/partial"):
            (home / folder).mkdir(parents=True, exist_ok=True)
        mirrors = ["apt-get", "indextargets", "--no-release-info", "--format", "$(REPO_URI)"]
        mirror = next(uri for uri in subprocess.check_output(mirrors, text=True).split() if uri.endswith("/debian/"))
        (home / "sources.list").write_text(f"deb [signed-by={DEBIAN_KEYS}] {mirror} {release} main\n")
        (home / "status").touch()
        places = {"Etc::SourceList": "sources.list", "Etc::SourceParts": "none", "Cache": ""}
        places |= {"State::Lists": "lists", "State::Status": "status"}
        apt_get = ["apt-get", "-qq", *(f"-oDir::{name}={home / place}" for name, place in places.items())]
        subprocess.run([*apt_get, "update"], check=True)
        subprocess.run([*apt_get, "install", "--download-only", "--no-install-recommends", package], check=True)
        for archive in home.glob("archives/*.deb"):
            subprocess.run(["dpkg-deb", "--extract", archive, home / "root"], check=True)
        (home / "installed").touch()
    return home / "root"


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


def _write_script(path, command):
    path.write_text(f'#!/bin/sh\nexec {shlex.join(map(str, command))} "$@"\n')
    path.chmod(0o755)
