"""The processes and servers of a service, and the faults that each can suffer."""

import contextlib
import os
import signal
import time

from exportjobs import Manager
from scripts.faults.feed import Feed
from scripts.faults.receivers import Receivers
from scripts.faults.traffic import ALL_ROWS, NARROW_ROWS
from tests.support import paced
from tests.support.databases import Database
from tests.support.postgres import Postgres
from tests.support.processes import Process
from tests.support.relay import Relay
from tests.support.s3 import S3, aws_variables
from tests.support.service import EXPORTJOBS, environment, serve

LEASE = 2
_APP = ["--app", "scripts.faults.app:app"]
_SETTINGS = {"workers": 4, "queue_size": 1000, "owner_limit": 500, "lease": LEASE, "shutdown_deadline": 0.3}


def _signal(pid, number):
    with contextlib.suppress(ProcessLookupError):  # A hook may just have killed the process.
        os.kill(pid, number)


class Node:
    """`exportjobs serve` with that many processes, or with none, `exportjobs worker`, in a folder of its own.

    Each fault takes a number from 0 to 1, which says how long it lasts or which process it strikes. `rest` is
    the average of the seconds between the end of one fault and the next.
    """

    rest = 0.6

    def __init__(self, folder, processes, settings):
        self.folder, self.processes, self._settings = folder, processes, settings
        self.faults = [self.kill_node, self.stop_node, self.freeze_process, self.stall_process, self.stall_process]
        self.faults += [self.kill_process, self.kill_process, self.reload_node] if processes else []
        folder.mkdir()
        self.start()

    def start(self):
        for path in self.folder.glob("*.pid"):
            path.unlink()
        if self.processes:
            self.process = serve(self.folder, *_APP, "--processes", self.processes, **self._settings)
        else:
            command, variables = [*EXPORTJOBS, "worker", *_APP], environment(**self._settings)
            self.process = Process(command, self.folder / "worker.log", cwd=self.folder, env=variables)
        self._all_up()

    def close(self):
        self.process.kill()

    def kill_node(self, _):
        self.process.kill()
        self.start()

    def stop_node(self, _):
        self.process.stop(timeout=60)
        self.kill_node(_)

    def reload_node(self, _):
        old = set(self._all_up())
        os.kill(self.process.pid, signal.SIGHUP)
        self.process.until(lambda: not old & set(self._pids()))

    def kill_process(self, chance):
        pid = self._all_up()[int(chance * self.processes)]
        _signal(pid, signal.SIGKILL)
        self.process.until(lambda: pid not in self._pids())

    def freeze_process(self, chance):
        pid = self._all_up()[0]
        _signal(pid, signal.SIGSTOP)
        time.sleep(chance * 2 * LEASE)
        _signal(pid, signal.SIGCONT)

    def stall_process(self, chance):
        """This is too short for its lease to pass."""
        self.freeze_process(chance / 10)

    def _all_up(self):
        return self.process.until(lambda: len(pids := self._pids()) >= max(self.processes, 1) and pids)

    def _pids(self):
        """The live processes of this node that have loaded the app."""
        found = []
        for path in self.folder.glob("*.pid"):
            try:
                if os.getpgid(int(path.stem)) == self.process.pid:
                    found.append(int(path.stem))
                    continue
            except ProcessLookupError:
                pass
            path.unlink()  # A long run uses up the ids, and a later thread of this node may get this one.
        return found


class Store:
    rest = 15

    def __init__(self, stack):
        self._server = stack.enter_context(Postgres(durable=True))
        self._relay = stack.enter_context(Relay(self._server.port))
        self.url = self._server.create_database().replace(f":{self._server.port}/", f":{self._relay.port}/")
        self.faults = [self.crash_database, self.crash_database, self.silence_database]

    def crash_database(self, chance):
        self._server.stop()
        time.sleep(chance * LEASE)
        self._server.start()

    def silence_database(self, chance):
        self._relay.flowing.clear()
        time.sleep(chance * 3 * LEASE)
        self._relay.flowing.set()


class Source:
    """The database that the exports read."""

    rest = 1.5

    def __init__(self, stack, folder):
        server = stack.enter_context(Postgres())
        self._relay, db = stack.enter_context(Relay(server.port)), Database("postgres", server, folder)
        with db:
            paced.fill(db, ALL_ROWS)
            db.execute(f"UPDATE keyed SET note = repeat('x', 4000) || id WHERE id > {NARROW_ROWS}")
        self.admin_url = db.admin_url
        os.environ["CHAOS_SOURCE"] = db.url.replace(f":{server.port}/", f":{self._relay.port}/")
        self.faults = [self.stop_source, *[self.drop_source_connections] * 4]

    def stop_source(self, chance):
        self._relay.stop()
        time.sleep(chance * LEASE)
        self._relay.start()

    def drop_source_connections(self, _):
        self.stop_source(0)


class Storage:
    """moto forgets its objects when it ends, so what restarts is the relay in front of it."""

    rest = 6

    def __init__(self, stack, folder):
        self._server = stack.enter_context(S3(folder))
        self._relay = stack.enter_context(Relay(self._server.port))
        self.bucket = self._server.create_bucket()
        os.environ.update(aws_variables(self._relay.port))
        self.faults = [self.restart_s3, self.drop_s3_connections]

    def restart_s3(self, chance):
        self._relay.stop()
        time.sleep(chance * 2 * LEASE)
        self._relay.start()

    def drop_s3_connections(self, _):
        self.restart_s3(0)

    def files(self):
        return self._server.objects(self.bucket) + self._server.unfinished(self.bucket)


class Cluster:
    def __init__(self, stack, folder, store):
        if store == "sqlite":
            self.servers, self.files = [], lambda: [path for path in folder.glob("results/**/*") if path.is_file()]
            settings = {"store": f"sqlite:///{folder}/jobs.db", "results": folder / "results"}
        else:
            database, storage = self.servers = [Store(stack), Storage(stack, folder)]
            self.files = storage.files
            settings = {"store": database.url, "results": f"s3://{storage.bucket}/chaos"}
        source = Source(stack, folder)
        self.feed = Feed(folder, source.admin_url, settings)
        self.receivers = Receivers(stack, folder, Manager(**settings))
        self.servers += [source, self.feed, self.receivers]
        self.nodes = [
            stack.enter_context(contextlib.closing(Node(folder / f"node{number}", processes, _SETTINGS | settings)))
            for number, processes in enumerate([2, 1, 0])
        ]
        self.feed.start()

    def urls(self):
        return [node.process.url for node in self.nodes if node.processes]

    def runs(self):
        """The id of a job for each time that its task began."""
        return [run for node in self.nodes for path in node.folder.glob("runs") for run in path.read_text().split()]
