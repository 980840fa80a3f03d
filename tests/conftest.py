"""Fixtures that the whole suite shares."""

import os

import pytest
from hypothesis import HealthCheck, settings

from tests.support.mariadb import MariaDB
from tests.support.postgres import Postgres
from tests.support.processes import MissingProgram

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A test whose server is not installed skips and says why; in CI it fails."""
    report = yield
    if call.excinfo and call.excinfo.errisinstance(MissingProgram) and not os.environ.get("CI"):
        report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1], str(call.excinfo.value))
    return report


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with MariaDB() as server:
        yield server
