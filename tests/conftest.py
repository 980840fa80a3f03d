"""Fixtures that the whole suite shares."""

import gc
import os
import signal

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from exportjobs import Manager
from tests.support import tasks
from tests.support.mariadb import MariaDB
from tests.support.postgres import Postgres, Standby
from tests.support.processes import MissingProgram
from tests.support.relay import Relay
from tests.support.s3 import S3, aws_variables

settings.register_profile("seeded", derandomize=True, deadline=None, database=None, suppress_health_check=HealthCheck)
settings.load_profile("seeded")
# Hypothesis also draws the literals of our loaded modules, so its examples would depend on the tests that ran before.
providers.is_local_module_file = lambda path: False
# A shell's background job has Ctrl-C ignored, and would pass that on to the programs that the tests interrupt.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item, call):
    """A test whose server is not installed skips and says why; in CI it fails."""
    report = yield
    # A log may hold a lone surrogate from a test of hostile text, which xdist cannot send.
    report.sections = [(name, text.encode(errors="replace").decode()) for name, text in report.sections]
    if call.excinfo and call.excinfo.errisinstance(MissingProgram) and not os.environ.get("CI"):
        report.outcome, report.longrepr = "skipped", (str(item.path), item.location[1], str(call.excinfo.value))
    return report


@pytest.fixture(scope="module", autouse=True)
def short_collections():
    """A full collection over all that the suite has loaded can stop every thread for longer than a lease."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def postgres():
    with Postgres() as server:
        yield server


@pytest.fixture(scope="module")
def replicated():
    """A PostgreSQL server that only this module's tests use, with a `standby`."""
    with Postgres() as server, Standby(server) as server.standby:
        yield server


@pytest.fixture(scope="session")
def mariadb():
    with MariaDB() as server:
        yield server


@pytest.fixture(scope="session")
def s3(tmp_path_factory):
    with S3(tmp_path_factory.mktemp("s3")) as server:
        yield server


@pytest.fixture(scope="module")
def browser():
    """It does not outlive the module, since Django's ORM refuses to run on a thread with Playwright's event loop."""
    from tests.support.browser import chromium  # which loads Playwright

    with chromium() as started:
        yield started


@pytest.fixture
def s3_relay(s3, monkeypatch):
    """The way to the S3 server, for this process and those that it starts."""
    with Relay(s3.port) as relay:
        for name, value in aws_variables(relay.port).items():
            monkeypatch.setenv(name, value)
        yield relay


@pytest.fixture
def bucket(s3, s3_relay):
    return s3.create_bucket()


@pytest.fixture(params=["sqlite", "postgres"])
def store_url(request, tmp_path):
    """A new, empty store. A test that uses it, or `manager` or `jobs`, runs on both kinds."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/jobs.db"
    return request.getfixturevalue("postgres").create_database()


@pytest.fixture
def manager(store_url, tmp_path):
    """Makes managers that share one store and know the shared tasks. They have not started, and are shut down."""
    made = []

    def make(**settings):
        made.append(tasks.register(Manager(**{"store": store_url, "results": tmp_path / "results", **settings})))
        return made[-1]

    yield make
    for jobs in made:
        jobs.shutdown(0)


@pytest.fixture
def jobs(manager):
    with manager(shutdown_deadline=0) as started:
        yield started
