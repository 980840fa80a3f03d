"""What `exportjobs export` shows on standard error: warnings always, and progress when someone is watching."""

import logging
import sys
from typing import Any, Self

import click

from exportjobs.cli import one_line
from exportjobs.client.transport import log
from exportjobs.job import Job


class Display(logging.Handler):
    """A bar for the job, then one for its download, with the client's log records above them."""

    def __init__(self, watched: bool) -> None:
        super().__init__()
        self.watched = watched
        self._bar: Any = None

    def __enter__(self) -> Self:
        log.setLevel(logging.INFO if self.watched else logging.WARNING)
        log.addHandler(self)
        return self

    def __exit__(self, *_: object) -> None:
        log.removeHandler(self)
        self._end_bar()

    def emit(self, record: logging.LogRecord) -> None:
        line = ("Warning: " if record.levelno >= logging.WARNING else "") + one_line(record.getMessage())
        if self._bar is None:
            click.echo(line, err=True)
        else:
            self._bar.write(line, file=sys.stderr)

    def show_job(self, job: Job) -> None:
        if self._bar is None:
            self._begin_bar(total=100, bar_format="{l_bar}{bar}| [{elapsed}{postfix}]")
        self._bar.n = job.progress_percent
        self._bar.set_postfix_str(f"{job.rows_done:,} rows" if job.rows_done else "", refresh=False)
        self._bar.set_description(one_line(f"{job.task} {job.status}"))

    def show_bytes(self, done: int, total: int, doing: str = "downloading") -> None:
        if self._bar is None or self._bar.desc != doing:
            self._begin_bar(desc=doing, initial=done, total=total, unit="B", unit_scale=True)
        self._bar.update(done - self._bar.n)

    def _begin_bar(self, **options: Any) -> None:
        from tqdm import tqdm  # It is imported late, since a run under cron needs no bar.

        self._end_bar()
        self._bar = tqdm(file=sys.stderr, dynamic_ncols=sys.stderr.isatty(), **options)

    def _end_bar(self) -> None:
        if self._bar is not None:
            self._bar.close()
