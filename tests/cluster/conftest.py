import psycopg
import pytest

from tests.support.relay import Relay


@pytest.fixture
def store_url(postgres):
    return postgres.create_database()


@pytest.fixture
def sql(store_url):
    """A connection of the test's own to the store's database."""
    with psycopg.connect(store_url, autocommit=True, application_name="test") as connection:
        yield connection


@pytest.fixture
def relay(postgres, store_url):
    """A way to the store, at `relay.url`, that a test can cut or freeze."""
    with Relay(postgres.port) as relay:
        relay.url = store_url.replace(f":{postgres.port}/", f":{relay.port}/")
        yield relay
