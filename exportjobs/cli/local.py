"""`exportjobs export` with no server: a manager with a temporary store runs the one job in this process."""

import os
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, BinaryIO

import msgspec

from exportjobs.cli import Interrupted, config
from exportjobs.cli.cursor import unused_path
from exportjobs.cli.display import Display
from exportjobs.cli.request import check_name_fits
from exportjobs.client import JobFailed, TimedOut
from exportjobs.client.parts import folder_for, holder, path_of_file, path_of_keys, save_parts
from exportjobs.client.remote import SHORT_POLL, log_warnings
from exportjobs.errors import ConfigError, InvalidRequest, Unavailable, one_of, unknown
from exportjobs.exports import Dataset, SqlDataset, TablesBundle
from exportjobs.job import Job, State
from exportjobs.manager import Manager

_YEAR = 365 * 86400
_OUTAGE_TIMEOUT = 60


@dataclass
class LocalRun:
    source: str | None
    query: str | None
    all_tables: bool
    config_path: Path | None
    owner: str | None
    deadline: float
    job: Job | None = None  # as last seen, for the report

    def export(self, request: dict[str, Any], target: Path, display: Display, replaces: bool = True) -> Path:
        fields = {name: value for name, value in request.items() if value is not None}
        if "webhook_url" in fields:
            raise ConfigError("--webhook-url needs a service, so it goes with --url")
        if self.source and "params" in fields:
            raise ConfigError("--param needs the param's type, so it goes with --config or --url")
        asked = fields.pop("dataset", None)
        try:
            with self._manager(asked, holder(target)) as jobs:
                dataset = _chosen(jobs, asked)
                _check(dataset)
                check_name_fits(target, fields, lambda: [msgspec.to_builtins(dataset.describe())])
                self.job = jobs.submit(dataset, fields, owner=self.owner, admin=True)
                with jobs:
                    job = self._wait(jobs, self.job, display)
                    return _save(jobs, job, target if replaces else unused_path(target, job))
        except KeyboardInterrupt:
            raise Interrupted("interrupted; nothing was saved") from None

    @contextmanager
    def _manager(self, table: str | None, folder: Path) -> Iterator[Manager]:
        """The results are beside the output, so that a finished file needs only a new name."""
        settings: dict[str, Any] = {"timeout": _YEAR}
        if self.config_path:
            configured = config.load(self.config_path)[0]
            settings, datasets = msgspec.structs.asdict(configured.settings), list(configured.tasks.values())
        elif self.source and self.all_tables:
            datasets = [TablesBundle(table or "tables", source=self.source)]
        elif self.source and self.query:
            datasets = [SqlDataset(table or "query", source=self.source, query=self.query)]
        elif self.source and table:
            datasets = [SqlDataset(table, source=self.source, table=table)]
        else:
            raise ConfigError("name the table to export, or give --query or --all-tables")
        with TemporaryDirectory() as store, TemporaryDirectory(prefix=".exportjobs-", dir=folder) as results:
            settings.update(store=f"sqlite:///{store}/jobs.db", results=results)
            settings.update(workers=1, shutdown_deadline=0, min_free_mb=0, outage_timeout=_OUTAGE_TIMEOUT)
            jobs = Manager(**settings)
            for dataset in datasets:
                jobs.register(dataset)
            yield jobs

    def _wait(self, jobs: Manager, job: Job, display: Display) -> Job:
        while not job.finished:
            if (left := self.deadline - time.monotonic()) <= 0:
                raise TimedOut("the export did not finish in time")
            self.job = job = jobs.wait(job.id, min(left, SHORT_POLL))
            if display.watched:
                display.show_job(job)
        if job.status is not State.SUCCEEDED:
            # Whoever runs this command has the database's URL, so its own words hide nothing from them.
            detail = f" ({cause})" if (cause := jobs.record(job.id).detail) else ""
            raise JobFailed(msgspec.structs.replace(job, error=f"{job.error}{detail}"))
        return job


def _chosen(jobs: Manager, name: str | None) -> Dataset:
    datasets = {task.name: task for task in jobs.tasks.values() if isinstance(task, Dataset)}
    if name is None and len(datasets) == 1:
        (name,) = datasets
    if name is None:
        raise InvalidRequest(f"name the dataset to export; {one_of([*datasets])}")
    if name not in datasets:
        raise InvalidRequest(unknown("dataset", name, datasets))
    return datasets[name]


def _check(dataset: Dataset) -> None:
    """Report a wrong table or query at once, in the database's own words. A database that is away is no misuse."""
    try:
        dataset.check()
    except ConfigError as error:
        if isinstance(error.__cause__, Unavailable):
            raise Unavailable(str(error)) from None
        raise


def _save(jobs: Manager, job: Job, target: Path) -> Path:
    if job.keys:
        saved = path_of_file(target, job.file.name) if job.file else folder_for(target, job.files)
        _move(jobs.open(job.id, job.keys.name), path_of_keys(saved, job.keys))
    if job.file:
        target = path_of_file(target, job.file.name)
        _move(jobs.open(job.id), target)
    else:
        target = save_parts(target, job, lambda index, path: _move(jobs.open(job.id, job.files[index].name), path))
    log_warnings(job, target.name)
    return target


def _move(file: BinaryIO, target: Path) -> None:
    with file:
        os.fchmod(file.fileno(), target.stat().st_mode & 0o777 if target.exists() else 0o666 & ~_umask())
        os.replace(file.name, target)


def _umask() -> int:
    mask = os.umask(0o077)
    os.umask(mask)
    return mask
