"""`exportjobs jobs`: the operator's view of a store."""

import contextlib
import getpass
import os
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NoReturn

import click
import msgspec

from exportjobs.cli.logs import log_to_stderr
from exportjobs.cli.tables import json_option, print_json, print_table
from exportjobs.cli.target import existing, on_store
from exportjobs.job import FOLLOW_UP_KINDS, FollowUp, Job
from exportjobs.manager import Manager
from exportjobs.store import Record
from exportjobs.store.rows import kind_of
from exportjobs.tasks.context import Context
from exportjobs.tasks.task import Task
from exportjobs.upkeep.audit import Actor, acting_as


def _job_id(text: str) -> str:
    return text.strip().lower()


job_argument = click.argument("job_id", type=_job_id)


class _StandIn(Task):
    """Stands for a task when only the store is named. The process that runs the job checks its request."""

    def __init__(self, job: Record) -> None:
        super().__init__(job.task, attempts=job.attempts)
        self.shows_request, self._kind = job.request is not None, kind_of(job.kind)

    def params_in(self, request: Any) -> Iterable[str]:
        return self._kind.params if self._kind else ()

    def validate(self, request: Mapping[str, Any], owner: str | None, context: Mapping[str, Any] = {}) -> object:
        return request

    def run(self, ctx: Context, request: Mapping[str, Any]) -> NoReturn:
        raise AssertionError("this command starts no workers")


@click.group()
def jobs() -> None:
    """List, show, cancel, retry and erase jobs."""


@jobs.command("list")
@click.option("--status", help="Only jobs in this state, or these, with commas between.")
@click.option("--owner", help="Only this owner's jobs.")
@click.option("--limit", type=click.IntRange(min=1), metavar="N", default=50, show_default=True)
@json_option
@on_store
def list_jobs(manager: Manager, status: str | None, owner: str | None, limit: int, as_json: bool) -> None:
    """List jobs, newest first."""
    found = existing(manager).list(owner=owner, status=status, limit=limit)
    if as_json:
        print_json(found)
    elif found:
        rows = [(j.id, j.task, j.owner, j.status, f"{j.progress_percent}%", j.rows_done, j.created_at) for j in found]
        print_table([("ID", "TASK", "OWNER", "STATUS", "DONE", "ROWS", "CREATED"), *rows])
    else:
        click.echo("No jobs.", err=True)


@jobs.command()
@job_argument
@json_option
@on_store
def show(manager: Manager, job_id: str, as_json: bool) -> None:
    """Show one job."""
    _show(existing(manager).record(job_id).snapshot(admin=True), as_json)


@jobs.command()
@job_argument
@json_option
@on_store
def cancel(manager: Manager, job_id: str, as_json: bool) -> None:
    """Cancel a job. A finished one is left alone."""
    with _audited():
        _show(existing(manager).cancel(job_id), as_json)


@jobs.command()
@job_argument
@json_option
@on_store
def retry(manager: Manager, job_id: str, as_json: bool) -> None:
    """Submit a failed or canceled job's request again, and show the new job."""
    job = existing(manager).record(job_id)
    if job.task not in manager.tasks:
        manager.register(_StandIn(job))
    with _audited():
        _show(manager.retry(job_id, admin=True), as_json)


@jobs.command("retry-follow-ups")
@job_argument
@click.option("--kind", type=click.Choice(FOLLOW_UP_KINDS, case_sensitive=False), help="Only those of this kind.")
@click.option("--name", help="Only the hook or destination of this name.")
@json_option
@on_store
def retry_follow_ups(manager: Manager, job_id: str, kind: str | None, name: str | None, as_json: bool) -> None:
    """Run again what follows a job: all that has not succeeded, or what the options name."""
    with _audited():
        existing(manager).retry_follow_ups(job_id, kind=kind, name=name)
    _show(manager.record(job_id).snapshot(admin=True), as_json)


@jobs.command()
@click.argument("job_ids", nargs=-1, type=_job_id, metavar="[JOB_ID]...")
@click.option("--owner", help="Erase all of this owner's files.")
@on_store
def erase(manager: Manager, job_ids: tuple[str, ...], owner: str | None) -> None:
    """Erase the files of these jobs now. The jobs stay."""
    if bool(job_ids) == bool(owner):
        raise click.UsageError("name the jobs, or give --owner")
    existing(manager)
    if owner:
        job_ids = tuple(job.id for job in manager.list(owner=owner, status="succeeded") if job.file or job.files)
    with _audited():
        for job_id in job_ids:
            manager.erase(job_id)
    click.echo(f"Erased the files of {len(job_ids):,} job{'' if len(job_ids) == 1 else 's'}.", err=True)


@contextlib.contextmanager
def _audited() -> Iterator[None]:
    """Put what the command does in the audit trail, under the name of the system's user."""
    log_to_stderr("exportjobs.audit")
    try:
        user = getpass.getuser()
    except (KeyError, OSError):  # A container's user may have no name.
        user = str(os.getuid())
    with acting_as(Actor("command", user, admin=True)):
        yield


def _standing(follow_up: FollowUp) -> str:
    words = [f"{'running' if follow_up.running else follow_up.status}, attempts: {follow_up.attempts}"]
    if follow_up.next_attempt_at:
        words.append(f"next at {follow_up.next_attempt_at:%Y-%m-%d %H:%M:%S} UTC")
    return "; ".join(filter(None, [*words, follow_up.error, follow_up.error_detail]))


def _show(job: Job, as_json: bool) -> None:
    if as_json:
        print_json(job)
        return
    rows: list[tuple[str, object]] = []
    for name, value in msgspec.structs.asdict(job).items():
        if name == "follow_ups":
            rows += [(f"{each.kind} {each.name}".strip(), _standing(each)) for each in value]
        elif name == "deliveries" or (name == "webhook" and job.follow_ups):
            continue  # They are among the follow-ups.
        elif isinstance(value, msgspec.Struct):
            rows += [(f"{name}.{part}", item) for part, item in msgspec.structs.asdict(value).items()]
        elif name == "warnings":
            rows += [("note" if each.quiet else "warning", f"{each.detail} ({each.count:,})") for each in value]
        elif name == "files":
            rows += [("file", f"{file.name} ({file.bytes:,} bytes)") for file in value]
        elif name in ("value", "request") and value is not None:
            rows.append((name, msgspec.json.encode(value).decode()))
        else:
            rows.append((name, value))
    print_table(row for row in rows if row[1] is not None and row[1] is not False and row != ("restarts", 0))
