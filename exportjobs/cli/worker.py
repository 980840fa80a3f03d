"""`exportjobs worker`."""

import contextlib
from pathlib import Path

import click
from msgspec.structs import replace

from exportjobs.cli.logs import log_to_stderr
from exportjobs.cli.target import app_option, config_option, load_manager
from exportjobs.errors import ConfigError
from exportjobs.settings import Settings


@click.command()
@config_option
@app_option
@click.option("--workers", type=click.IntRange(min=1), metavar="N", help="Threads, in place of the setting.")
def worker(config_path: Path | None, app: str | None, workers: int | None) -> None:
    """Run jobs, with no HTTP. Where the setting is workers=0, which is meant for the web processes, it runs 2."""
    if not (config_path or app):
        raise click.UsageError("say whose jobs to run: --config FILE or --app MODULE:NAME")
    jobs = load_manager(config_path, app)
    if not jobs.tasks:
        raise ConfigError("there is no task or dataset to run")
    log_to_stderr()
    if (threads := workers or jobs.settings.workers or Settings().workers) != jobs.settings.workers:
        jobs.begin_shutdown(recycled=True)  # The app's module may have started it with the old count.
        jobs.settings = replace(jobs.settings, workers=threads)
    with contextlib.suppress(KeyboardInterrupt, SystemExit), jobs:  # A signal is the normal way to end.
        click.echo(f"Running jobs on {jobs.settings.workers} threads.", err=True)
        while not jobs.closing.wait(0.5):  # This polls, since a signal to another thread would not end the wait.
            pass
