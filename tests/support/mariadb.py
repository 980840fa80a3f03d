"""A MariaDB server of our own, on a free loopback port. If TEST_MYSQLD names MySQL's server, that runs instead."""

import itertools
import os
import shutil
import subprocess
from pathlib import Path

import pymysql
import pytest

from tests.support.processes import Process, free_port, program, server_folder, unprivileged

MYSQLD = os.environ.get("TEST_MYSQLD")
MYSQL_OPTIONS = [
    "--innodb-use-native-aio=0",  # QEMU does not have it.
    "--innodb-flush-log-at-trx-commit=0",
    "--mysqlx=OFF",
    "--performance-schema=OFF",
    "--skip-log-bin",
]
only_mariadb = pytest.mark.skipif(bool(MYSQLD), reason="MySQL lacks this")


class MariaDB:
    """`with MariaDB() as server:` starts it. `options` go to the server's command line."""

    def __init__(self, *options, mysqld=MYSQLD):
        self._server, self._options = mysqld or program("mariadbd"), options
        self._mysql_home = mysqld and Path(mysqld).parents[1]
        self._numbers = itertools.count(1)
        self.port = free_port()

    def __enter__(self):
        self.folder = server_folder("mariadb")
        self._storage = ["--no-defaults", f"--datadir={self.folder / 'data'}", f"--tmpdir={self.folder}"]
        if self._mysql_home:  # scripts/compat has made an empty data folder there.
            command = ["cp", "-r", self._mysql_home / "empty", self.folder / "data"]
            self._storage += [f"--basedir={self._mysql_home}", *MYSQL_OPTIONS]
        else:
            options = ["--auth-root-authentication-method=normal", "--skip-test-db"]
            command = [program("mariadb-install-db"), *self._storage, *options]
        subprocess.run(command, check=True, capture_output=True, cwd=self.folder, **unprivileged())
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()
        shutil.rmtree(self.folder)

    def start(self):
        address = ["--bind-address=127.0.0.1", f"--port={self.port}", f"--socket={self.folder / 'socket'}"]
        command = [self._server, *self._storage, *address, "--character-set-server=utf8mb4", *self._options]
        self.process = Process(command, self.folder / "log", cwd=self.folder, **unprivileged())
        self.process.until(self._answers)

    def stop(self):
        """End it as a crash would: with no goodbye to its clients, and recovery at the next start."""
        self.process.kill()

    def url(self, database="mysql"):
        return f"mysql://root@127.0.0.1:{self.port}/{database}"

    def connect(self, url=None, **options):
        """Open a connection in autocommit to the database that one of our URLs names."""
        database = url and url.rpartition("/")[2]
        return pymysql.connect(
            host="127.0.0.1", port=self.port, user="root", database=database, autocommit=True, **options
        )

    def create_database(self, options=""):
        """Make an empty database and return its URL."""
        name = f"db{next(self._numbers)}"
        with self.connect() as connection:
            connection.query(f"CREATE DATABASE {name} {options}")
        return self.url(name)

    def _answers(self):
        try:
            self.connect().close()
        except pymysql.OperationalError:
            return False
        return True
