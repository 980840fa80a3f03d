"""`exportjobs serve`."""

import contextlib
import os
import re
import sys
import threading
import time
from pathlib import Path
from typing import TYPE_CHECKING

import click

from exportjobs.cli import at_most_one, config
from exportjobs.cli.loopback import is_loopback, local_only
from exportjobs.cli.server import Server
from exportjobs.cli.target import app_option, config_option, import_app, log_to_stderr
from exportjobs.errors import ConfigError, Unavailable
from exportjobs.exports import tables_of
from exportjobs.exports.demo import demo_dataset
from exportjobs.manager import Manager
from exportjobs.store import counters, credentials
from exportjobs.web import App, api_keys, create_app, open_access

if TYPE_CHECKING:
    from _typeshed.wsgi import WSGIApplication

_COUNT = click.IntRange(min=1)
_THREADS = 256  # A slow client holds one. They are started only as they are needed.
# An --app is imported only in the workers, so its shutdown deadline is unknown. This gives gunicorn's usual 30 seconds.
_UNKNOWN_DEADLINE = 27


@click.command()
@click.option("--demo", is_flag=True, help="Offer a million made-up orders; on loopback, with no key.")
@click.option("--source", metavar="URL", help="Offer this database's tables and views.")
@click.option("--allow", metavar="OWNER", multiple=True, help="With --source: an owner who may export, beside admins.")
@config_option
@app_option
@click.option("--bind", metavar="HOST:PORT", default="127.0.0.1:8000", show_default=True)
@click.option("--processes", type=_COUNT, metavar="N", default=1, show_default=True)
@click.option("--threads", type=_COUNT, metavar="N", default=_THREADS, show_default=True, help="Most requests at once.")
@click.option("--access-log", is_flag=True, help="Print a line for each request.")
def serve(
    demo: bool,
    source: str | None,
    allow: tuple[str, ...],
    config_path: Path | None,
    app: str | None,
    bind: str,
    processes: int,
    threads: int,
    access_log: bool,
) -> None:
    """Run the service under gunicorn. API keys are on, except in the demo."""
    at_most_one(demo=demo, source=source, config=config_path, app=app)
    if not (demo or source or config_path or app):
        raise click.UsageError("say what to serve: --demo, --source URL, --config FILE or --app MODULE:NAME")
    if allow and not source:
        raise click.UsageError("--allow goes with --source")
    if not ((port := re.fullmatch(r".*:([0-9]{1,5})", bind)) and int(port[1]) < 2**16):
        raise click.UsageError(f"--bind must be HOST:PORT, such as 127.0.0.1:8000, not {bind!r}")

    # Made here too, so that a mistake is one line and not a worker that fails to boot.
    jobs, is_open = _configured(config_path, bind) if config_path else (Manager(), demo and is_loopback(bind))
    if demo:
        jobs.register(demo_dataset(_data_folder(jobs)))
    for dataset in tables_of(source, allow=allow) if source else ():
        jobs.register(dataset)
    if not app:
        with contextlib.suppress(Unavailable):
            counters.waiting(jobs.store)  # This makes or migrates the store.

    def make_app() -> "WSGIApplication":
        found = (import_app(app), False) if app else _configured(config_path, bind) if config_path else (jobs, is_open)
        log_to_stderr()
        return _application(*found, bind)

    deadline = _UNKNOWN_DEADLINE if app else jobs.settings.shutdown_deadline
    Server(
        make_app, deadline, bind=bind, workers=processes, threads=threads, accesslog="-" if access_log else None
    ).run()


def _configured(path: Path, bind: str) -> tuple[Manager, bool]:
    jobs, is_open = config.load(path)
    if is_open and not is_loopback(bind):
        raise ConfigError(f'{path}: auth = "none" is refused, because {bind} is not a loopback address')
    return jobs, is_open


def _application(found: Manager | App, is_open: bool, bind: str) -> "WSGIApplication":
    app = found if isinstance(found, App) else create_app(found, auth=open_access if is_open else api_keys(found))
    if app.auth is open_access:
        if not is_loopback(bind):  # anyone who can connect can send `Host: localhost`
            raise ConfigError(f"open access is refused, because {bind} is not a loopback address")
        return local_only(app)
    if app.auth == api_keys(app.jobs):
        _ensure_first_key(app.jobs)
    return app


def _ensure_first_key(jobs: Manager) -> None:
    def make() -> bool:
        """Say whether the store could be reached."""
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
    path = _data_folder(jobs) / "admin.key"  # not the log, which other people read
    path.unlink(missing_ok=True)
    with open(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
        print(key, file=file)
    click.echo(f"Your admin key is in {path}", err=True)


def _data_folder(jobs: Manager) -> Path:
    place = jobs.store.database.path or jobs.files.results.path
    folder = place.parent if place else Path("exportjobs-data").absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
