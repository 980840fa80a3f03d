"""`exportjobs check`."""

from collections.abc import Callable
from functools import partial

import click

from exportjobs.cli import Failure, one_line
from exportjobs.cli.tables import print_table
from exportjobs.cli.target import on_store
from exportjobs.deliveries import mail
from exportjobs.deliveries.destination import Destination
from exportjobs.errors import ExportJobsError
from exportjobs.exports import Bundle, Dataset
from exportjobs.manager import Manager
from exportjobs.store import counters, migrations
from exportjobs.tasks.task import Task

Finding = tuple[str, list[tuple[str, str]]]  # a summary, and a dataset's columns


@click.command()
@on_store
def check(manager: Manager) -> None:
    """Try the store, the results, each dataset and each destination. Print the columns, and what is wrong."""
    checks: dict[str, Callable[[], Finding]] = {
        "store": partial(_store, manager),
        "results": partial(_results, manager),
    }
    for name, task in manager.tasks.items():
        checks[f"{'dataset' if isinstance(task, Dataset) else 'task'} {name}"] = partial(_task, task)
    for handler in manager.registry.handlers.values():
        if isinstance(handler, Destination):
            checks[f"destination {handler.name}"] = partial(_destination, handler)
    if manager.settings.smtp_url:
        checks["mail"] = partial(_mail, manager)
    faults = 0
    for title, run in checks.items():
        try:
            summary, columns = run()
        except ExportJobsError as error:
            summary, columns = f"FAULT: {error}{f' ({error.__cause__})' if error.__cause__ else ''}", []
            faults += 1
        click.echo(one_line(f"{title}: {summary}"))
        print_table(columns, indent="    ")
    if faults:
        raise Failure(f"{faults} of {len(checks)} checks failed", 1)


def _store(manager: Manager) -> Finding:
    if not (version := manager.store.version()):
        return "not there yet; the first start makes it", []
    if version < len(migrations.VERSIONS):  # An older release may still be running on it, so it is left as it is.
        return f"ok, with schema version {version}; `exportjobs migrate` or the first start upgrades it", []
    return f"ok, {counters.waiting(manager.store):,} jobs waiting", []


def _results(manager: Manager) -> Finding:
    results = manager.files.results
    manager.files.check_reserve()
    if results.path and not results.path.exists():
        return "not there yet; the first file makes it", []
    results.check()
    return "ok", []


def _destination(destination: Destination) -> Finding:
    if destination.varies:
        return "not tried; it is a function of each job's context", []
    destination.check()
    return "ok", []


def _mail(manager: Manager) -> Finding:
    mail.check(manager.settings)
    return "ok", []


def _task(task: Task) -> Finding:
    if not isinstance(task, Dataset):
        return "ok", []
    columns = task.check()
    if isinstance(task, Bundle):
        return f"ok; a bundle of {', '.join(member.name for member in task.members) or 'all tables'}", []
    if columns is None:
        return "ok; its columns are known only when it runs", []
    return "ok", [(column.name, column.kind) for column in columns]
