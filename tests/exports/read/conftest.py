import pytest

from exportjobs.exports.read import changes
from exportjobs.exports.sources.postgres import horizon
from tests.support.databases import Database
from tests.support.increments import Clock


@pytest.fixture
def clock(monkeypatch):
    clock = Clock()
    monkeypatch.setattr(changes, "now", lambda: clock.now)
    return clock


@pytest.fixture(autouse=True)
def short_wait(monkeypatch):
    """The writers in these tests never end while an export waits."""
    monkeypatch.setattr(horizon, "WAIT", 0)


@pytest.fixture(params=["sqlite", "postgres", "mariadb"])
def db(request, tmp_path):
    servers = {"postgres": "replicated", "mariadb": "mariadb"}
    server = request.getfixturevalue(servers[request.param]) if request.param in servers else None
    with Database(request.param, server, tmp_path) as db:
        db.naive = db.pick(postgres="timestamp", other="datetime")
        yield db
