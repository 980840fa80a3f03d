"""The admin key that `exportjobs serve` makes at its first start."""

import contextlib
import os
import sys
import threading
import time

import click

from exportjobs.cli.target import data_folder
from exportjobs.errors import Unavailable
from exportjobs.manager import Manager
from exportjobs.store import credentials


def ensure_first_key(jobs: Manager) -> None:
    """Make the key unless the store has ever had one. While the store is away, a thread keeps trying."""

    def make() -> bool:
        """Try once, and return whether the store could be reached."""
        with contextlib.suppress(Unavailable):
            if key := credentials.create_key(jobs.store, "admin", admin=True, only_first=True):
                _hand_over(key, jobs)
            return True
        return False

    def keep_trying() -> None:
        while not make():
            time.sleep(1)

    if not make():
        threading.Thread(target=keep_trying, name="exportjobs-first-key", daemon=True).start()


def _hand_over(key: str, jobs: Manager) -> None:
    if sys.stderr.isatty():
        click.echo(f"\nYour admin key, shown only now:\n\n    {key}\n", err=True)
        return
    path = data_folder(jobs) / "admin.key"  # The key is not logged, since other people read the log.
    path.unlink(missing_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        print(key, file=file)
    click.echo(f"Your admin key is in {path}", err=True)
