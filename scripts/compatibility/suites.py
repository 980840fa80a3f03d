"""The parts that run our own tests, with a real or newer server in place of the usual one."""

import os
import subprocess
import sys

from scripts.compatibility import programs

# These tests make many rows only to try our own code, which takes minutes on an emulated server.
NOT_BULK = "not first_bytes and not hundred_thousand"


def mysql():
    """The source tests on MySQL 8.4."""
    server = programs.mysqld()
    pytest("tests/exports", "-k", f"(mysql or mariadb) and {NOT_BULK}", TEST_MYSQLD=server)
    return f"MySQL {programs.version(server)}"


def minio():
    """The S3 tests on MinIO, as a user with only the documented policy."""
    variables = programs.minio()
    pytest("tests/results", "tests/exports", "tests/web/test_other_clients.py", "-k", "s3", **variables)
    pytest("tests/deliveries", "-k", "s3 or bucket or toml", **variables)
    pytest("tests/deliveries/on_minio.py", **variables)
    return f"MinIO {programs.version(variables['TEST_MINIO'])}"


def postgres():
    """The store's and the source's tests on the newest PostgreSQL that runs here."""
    folder = programs.postgres().parent
    pytest(
        "tests/store",
        "tests/test_manager.py",
        "tests/exports",
        "-k",
        f"postgres and {NOT_BULK}",
        TEST_POSTGRES_BIN=folder,
    )
    return f"PostgreSQL {programs.version(folder / 'postgres')}"


def sqlite():
    """The store's and the source's tests on Debian 11's SQLite."""
    libraries = programs.old_sqlite()
    ask = [sys.executable, "-c", "import sqlite3; print(sqlite3.sqlite_version, end='')"]
    version = subprocess.check_output(ask, text=True, env=os.environ | {"LD_PRELOAD": libraries})
    files = ["tests/store", "tests/test_manager.py", "tests/exports"]
    pytest(*files, "-k", f"sqlite and {NOT_BULK}", LD_PRELOAD=libraries)
    return f"SQLite {version}"


def pytest(*arguments, **variables):
    """With CI set, a test whose server is missing fails and does not skip."""
    environment = os.environ | {name: str(value) for name, value in variables.items()} | {"CI": "true"}
    subprocess.run([sys.executable, "-m", "pytest", "-q", *arguments], check=True, env=environment)
