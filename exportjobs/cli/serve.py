"""`exportjobs serve`."""

import contextlib
import re
from pathlib import Path
from typing import TYPE_CHECKING

import click

from exportjobs.cli import at_most_one, config
from exportjobs.cli.first_key import ensure_first_key
from exportjobs.cli.logs import log_to_stderr
from exportjobs.cli.loopback import is_loopback, local_only
from exportjobs.cli.server import Server
from exportjobs.cli.target import app_option, config_option, data_folder, import_app
from exportjobs.errors import ConfigError, Unavailable
from exportjobs.exports import tables_of
from exportjobs.exports.datasets.demo import demo_dataset
from exportjobs.manager import Manager
from exportjobs.store import counters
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
@click.option("--access-log", is_flag=True, help="Print a line for each request, with no query or token.")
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
    """Run the service under gunicorn. API keys are on, except in the demo.

    With no keys, it answers only requests for a loopback address that have passed no proxy. With --app, a shutdown
    takes at most gunicorn's usual 30 seconds; for a longer shutdown_deadline, run gunicorn yourself.
    """
    at_most_one(demo=demo, source=source, config=config_path, app=app)
    if not (demo or source or config_path or app):
        raise click.UsageError("say what to serve: --demo, --source URL, --config FILE or --app MODULE:NAME")
    if allow and not source:
        raise click.UsageError("--allow goes with --source")
    if not ((port := re.fullmatch(r".*:([0-9]{1,5})", bind)) and int(port[1]) < 2**16):
        raise click.UsageError(f"--bind must be HOST:PORT, such as 127.0.0.1:8000, not {bind!r}")

    # The master builds the manager too, so that a mistake gives a one-line error and not a failed worker.
    jobs, is_open = _configured(config_path, bind) if config_path else (Manager(), demo and is_loopback(bind))
    if demo:
        jobs.register(demo_dataset(data_folder(jobs)))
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
        if not is_loopback(bind):  # Checking `Host` is not enough, since any caller can send `localhost`.
            raise ConfigError(f"open access is refused, because {bind} is not a loopback address")
        return local_only(app)
    if app.auth == api_keys(app.jobs):
        ensure_first_key(app.jobs)
    return app
