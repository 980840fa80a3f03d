"""PgBouncer in transaction mode, in front of one of our PostgreSQL servers."""

import shutil

from tests.support.processes import Process, free_port, listening, program, server_folder, unprivileged

_CONFIG = """
[databases]
* = host=127.0.0.1 port={server} user=postgres
[pgbouncer]
listen_addr = 127.0.0.1
listen_port = {port}
unix_socket_dir =
auth_type = any
pool_mode = transaction
default_pool_size = {connections}
"""


class PgBouncer(Process):
    def __init__(self, postgres, connections=2):
        command = [program("pgbouncer"), "pgbouncer.ini"]
        self.port, self.folder, self._server = free_port(), server_folder("pgbouncer"), postgres.port
        config = _CONFIG.format(server=postgres.port, port=self.port, connections=connections)
        (self.folder / "pgbouncer.ini").write_text(config)
        super().__init__(command, self.folder / "log", cwd=self.folder, **unprivileged())
        self.until(lambda: listening(self.port))

    def __exit__(self, *_):
        self.kill()
        shutil.rmtree(self.folder)

    def through(self, url):
        return url.replace(f":{self._server}/", f":{self.port}/")
