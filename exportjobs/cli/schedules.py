"""`exportjobs schedules`."""

import click

from exportjobs.cli.tables import json_option, print_json, print_table
from exportjobs.cli.target import existing, on_store
from exportjobs.manager import Manager
from exportjobs.tasks.schedule_status import schedule_statuses


@click.command()
@json_option
@on_store
def schedules(manager: Manager, as_json: bool) -> None:
    """Show each schedule's last outcome and next run."""
    found = schedule_statuses(existing(manager).store, manager.registry)
    if as_json:
        print_json(found)
    elif found:
        rows = [
            (s.name, s.cron, s.timezone, s.last_run, s.error or s.last_status, s.skipped, s.next_run) for s in found
        ]
        print_table([("NAME", "CRON", "ZONE", "LAST RUN", "OUTCOME", "SKIPPED", "NEXT RUN"), *rows])
    else:
        click.echo("No schedules. A schedule shows here once a process that knows it has started.", err=True)
