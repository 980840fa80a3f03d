import pytest

from exportjobs import Client
from exportjobs.client import pace
from tests.support.unruly import Unruly


@pytest.fixture(autouse=True)
def short_pauses(monkeypatch):
    monkeypatch.setattr(pace, "FIRST_PAUSE", 0.001)
    monkeypatch.delenv("EXPORTJOBS_URL", raising=False)
    monkeypatch.delenv("EXPORTJOBS_TOKEN", raising=False)


@pytest.fixture
def unruly():
    with Unruly() as server:
        yield server


@pytest.fixture
def client(unruly):
    with Client(unruly.url, token="s3cret") as client:
        yield client
