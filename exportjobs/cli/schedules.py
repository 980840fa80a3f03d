"""`exportjobs schedules`."""

from collections.abc import Iterator

import click

from exportjobs.cli import one_line
from exportjobs.cli.tables import json_option, print_json, print_table
from exportjobs.cli.target import existing, on_store
from exportjobs.manager import Manager
from exportjobs.tasks.schedule_status import ScheduleStatus, schedule_statuses


@click.command()
@json_option
@on_store
def schedules(manager: Manager, as_json: bool) -> None:
    """Show each schedule's last outcome and next run."""
    found = schedule_statuses(existing(manager).store, manager.registry)
    if as_json:
        print_json(found)
    elif found:
        rows = [(s.name, s.cron, s.timezone, s.last_run, s.last_status, s.skipped, s.next_run) for s in found]
        print_table([("NAME", "CRON", "ZONE", "LAST RUN", "OUTCOME", "SKIPPED", "NEXT RUN"), *rows])
        for schedule in found:
            for trouble in _troubles(schedule):
                click.echo(one_line(f"{schedule.name}: {trouble}"))
    else:
        click.echo("No schedules. A schedule shows here once a process that knows it has started.", err=True)


def _troubles(schedule: ScheduleStatus) -> Iterator[str]:
    if schedule.failing:
        yield f"FAILING: {schedule.error}"
    for item in schedule.failing_items:
        yield f"{item.owner or 'no owner'}: {item.error}"
    if schedule.untaken:
        yield f"its cursor waits; runs whose files nobody has taken: {schedule.untaken}"
    if schedule.owners_behind:
        yield f"furthest behind: {', '.join(schedule.owners_behind)}"
