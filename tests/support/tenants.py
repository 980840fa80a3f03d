"""A service with API keys and an `orders` table that several tenants share."""

import sqlite3
from contextlib import closing

from werkzeug.test import Client

from exportjobs import Manager, SqlDataset, api_keys, create_app
from exportjobs.store import credentials
from tests.support import tasks


class Tenants:
    """Each of `owners` has one order, whose `id` is its place in that list and whose `note` is its name."""

    def __init__(self, folder, owners=("acme", "globex"), **settings):
        with closing(sqlite3.connect(folder / "shop.db")) as db, db:
            db.execute("create table if not exists orders (id integer primary key, tenant text, note text)")
            db.executemany("replace into orders values (?, ?, ?)", [(n, name, name) for n, name in enumerate(owners)])
        self.source = f"sqlite:///{folder}/shop.db"
        places = {"store": f"sqlite:///{folder}/data/jobs.db", "results": folder / "data/results"}
        self.jobs = tasks.register(Manager(**places | {"shutdown_deadline": 0} | settings))
        self.jobs.register(
            SqlDataset("orders", source=self.source, query="select id, note from orders where tenant = :owner")
        )
        self.app = create_app(self.jobs, auth=api_keys(self.jobs))

    def __enter__(self):
        self.jobs.start()
        return self

    def __exit__(self, *_):
        self.jobs.shutdown()

    def key(self, owner, admin=False):
        return credentials.create_key(self.jobs.store, owner, admin)

    def as_(self, owner, admin=False):
        return self.with_key(self.key(owner, admin))

    def with_key(self, key):
        """A function from a method, a path and the test client's options to the reply."""
        login = {"Authorization": f"Bearer {key}"} if key else {}
        return lambda method, path, headers=(), **options: Client(self.app).open(
            path, method=method, headers=login | dict(headers), buffered=True, **options
        )

    def finish(self, caller, reply):
        """The job that `reply` accepted, as `caller` sees it once it has ended."""
        assert reply.status_code == 202, reply.text
        assert self.jobs.wait(reply.json["id"], 60).finished
        return caller("GET", f"/v1/jobs/{reply.json['id']}").json

    def run(self, caller, task, **params):
        return self.finish(caller, caller("POST", "/v1/jobs", json={"task": task, "params": params}))


def token_of(link):
    return link.split("/")[-2]
