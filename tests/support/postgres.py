"""A PostgreSQL server of our own, on a free loopback port."""

import itertools
import os
import shutil
import signal
import subprocess

import psycopg

from tests.support.processes import Process, eventually, free_port, program, server_folder, unprivileged

BIN = os.environ.get("TEST_POSTGRES_BIN", "/usr/lib/postgresql/*/bin")


class Postgres:
    """`with Postgres() as server:` starts it. `durable` keeps fsync on, as a benchmark must."""

    def __init__(self, durable=False):
        self._initdb, self._postgres = program("initdb", BIN), program("postgres", BIN)
        self._durable = durable
        self._numbers = itertools.count(1)
        self.port = free_port()

    def __enter__(self):
        self.folder = server_folder("postgres")
        subprocess.run(self._make_data(), check=True, capture_output=True, cwd=self.folder, **unprivileged())
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        fsync = [] if self._durable else ["-F"]
        command = [self._postgres, "-D", "data", "-h", "127.0.0.1", "-p", self.port, "-k", "", *fsync]
        self.process = Process(command, self.folder / "log", cwd=self.folder, **unprivileged())
        self.process.until(self._answers)

    def stop(self):
        """End it as a crash would: with no goodbye to its clients, and recovery at the next start."""
        self.process.stop(signal.SIGQUIT)

    def url(self, database="postgres"):
        return f"postgresql://postgres@127.0.0.1:{self.port}/{database}"

    def create_database(self, options=""):
        """Make an empty database and return its URL."""
        name = f"db{next(self._numbers)}"
        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def _make_data(self):
        """Return the command that fills the data folder."""
        options = ["-A", "trust", "-U", "postgres", "-E", "UTF8", "--locale=C", "--no-sync"]
        return [self._initdb, "-D", self.folder / "data", *options]

    def _answers(self):
        try:
            psycopg.connect(self.url()).close()
        except psycopg.OperationalError:
            return False
        return True


class Standby(Postgres):
    """A hot standby that streams from a running server."""

    def __init__(self, primary):
        super().__init__()
        self._primary = primary

    def url_for(self, url):
        """The standby's URL for one of the primary's."""
        return url.replace(f":{self._primary.port}/", f":{self.port}/")

    def catch_up(self):
        """Commit a transaction on the primary, and wait until it has been replayed."""
        with (
            psycopg.connect(self._primary.url(), autocommit=True) as primary,
            psycopg.connect(self.url(), autocommit=True) as standby,
        ):
            primary.execute("SELECT pg_logical_emit_message(true, 'test', '')")
            position = primary.execute("SELECT pg_current_wal_flush_lsn()").fetchone()
            eventually(lambda: standby.execute("SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", position).fetchone()[0])

    def _make_data(self):
        options = ["-d", self._primary.url(), "--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        return [program("pg_basebackup", BIN), "-D", self.folder / "data", *options]
