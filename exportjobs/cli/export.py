"""`exportjobs export`: its options, its report and its exit codes. With a service, it loads nothing of the server."""

import math
import sys
import time
from contextlib import nullcontext
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click
import msgspec
from click.core import ParameterSource

from exportjobs.cli import Failure, Interrupted, at_most_one, one_line
from exportjobs.cli.cursor import CursorFile
from exportjobs.cli.display import Display
from exportjobs.cli.remote import RemoteRun, files_of
from exportjobs.cli.request import (
    COMPRESSIONS,
    FORMATS,
    UNCOMPRESSED,
    file_kind,
    parse_list,
    parse_order,
    parse_params,
    parse_where,
)
from exportjobs.client import JobCanceled, JobFailed, ServiceError, TimedOut
from exportjobs.client.files import destination
from exportjobs.client.parts import check_replaceable, holder
from exportjobs.errors import ConfigError, ExportJobsError, InvalidRequest
from exportjobs.job import Job

if TYPE_CHECKING:
    from exportjobs.cli.deliver import Upload
    from exportjobs.cli.local import LocalRun

OTHER, MISUSE, FAILED, CANCELED, TIMED_OUT, INTERRUPTED = 1, 2, 3, 4, 5, 130

EXIT_CODES = {
    ConfigError: MISUSE,
    InvalidRequest: MISUSE,
    JobFailed: FAILED,
    JobCanceled: CANCELED,
    TimedOut: TIMED_OUT,
    Interrupted: INTERRUPTED,
}


def _choice(names: dict[str, str], *more: str) -> "click.Choice[str]":
    return click.Choice([*dict.fromkeys(names.values()), *more], case_sensitive=False)


@click.command(
    context_settings={"help_option_names": ["-h", "--help"]},
    epilog="Exit codes: 0 saved, 1 other error, 2 misuse, 3 job failed, 4 job canceled, 5 timed out, 130 Ctrl-C.",
)
@click.argument("dataset", required=False)
@click.option("--url", envvar="EXPORTJOBS_URL", show_envvar=True, metavar="URL", help="The service.")
@click.option("--token", envvar="EXPORTJOBS_TOKEN", show_envvar=True, default="", metavar="KEY", help="An API key.")
@click.option("--source", metavar="URL", help="With no service: the database whose table DATASET is.")
@click.option("--query", metavar="SQL", help="With --source: a query in place of a table.")
@click.option("--all-tables", is_flag=True, help="With --source: every table and view, as a ZIP or a workbook.")
@click.option("--config", type=Path, metavar="FILE", help="With no service: a TOML file that declares DATASET.")
@click.option("--owner", metavar="NAME", help="With no service: the job's owner, for :owner and allow.")
@click.option(
    "-o",
    "--output",
    default=".",
    metavar="FILE",
    help="A file or folder, or s3://… or sftp://….",
)
@click.option("--key-file", type=Path, metavar="FILE", help="For sftp://: the private key.  [default: as for ssh]")
@click.option("--known-hosts", type=Path, metavar="FILE", help="For sftp://.  [default: ~/.ssh/known_hosts]")
@click.option("-p", "--param", multiple=True, metavar="NAME=VALUE", help="A param. Repeat a name to make a list.")
@click.option("--where", multiple=True, metavar="TEST", help="Like 'total>=100' or 'name contains ann'. Repeatable.")
@click.option("--order-by", multiple=True, metavar="'A desc,B'", help="Sort by these columns, with NULLs last.")
@click.option("--columns", multiple=True, metavar="A,B", help="Only these columns, in this order.")
@click.option("--rows", type=int, metavar="N", help="At most this many rows.")
@click.option("--incremental", metavar="STATEFILE", help="Only what changed since the last run with this file.")
@click.option("--with-keys", flag_value=True, default=None, help="Also save every present key, to find deleted rows.")
@click.option("--part-mb", type=int, metavar="N", help="Save a folder of files of about this size.")
@click.option("--format", type=_choice(FORMATS), help="[default: from the output's name, or the dataset's]")
@click.option("--compression", type=_choice(COMPRESSIONS, UNCOMPRESSED), help="[default: from the output's name]")
@click.option("--locale", metavar="TAG", help="CSV for a spreadsheet in that locale, such as de-DE.")
@click.option("--delimiter", metavar="CHAR", help="Of CSV: one character, or 'tab'.")
@click.option("--bom/--no-bom", default=None, help="Start CSV with a byte order mark, for Excel.")
@click.option("--escape-formulas/--no-escape-formulas", default=None, help="Guard CSV text like =1+1.  [default: on]")
@click.option("--dialect", metavar="NAME", help="CSV for the loader of postgres or mysql.")
@click.option("--encoding", metavar="NAME", help="Of CSV, such as windows-1252.  [default: utf-8]")
@click.option("--header/--no-header", default=None, help="Start CSV with the columns' names.  [default: on]")
@click.option("--line-end", metavar="lf|crlf", help="Of CSV.  [default: lf]")
@click.option("--timezone", metavar="ZONE", help="For zoned timestamps.  [default: the dataset's, or UTC]")
@click.option("--truncate", flag_value=True, default=None, help="Cut text that is too long for an XLSX cell.")
@click.option("--webhook-url", metavar="URL", help="Where the service announces the job's end.")
@click.option("--timeout", type=float, default=math.inf, metavar="SECONDS", help="Limit the whole run.")
@click.option("--progress/--no-progress", default=None, help="[default: on a terminal]")
@click.option("--json", "as_json", is_flag=True, help="Print the outcome as one JSON object.")
def export(
    output: str, incremental: str | None, timeout: float, progress: bool | None, as_json: bool, **words: Any
) -> None:
    """Export DATASET to a file: from a service, or straight from a database with --source or --config.

    A service's file is verified. Killed and run again within the hour, the command picks up the same job there. Ctrl-C
    cancels the job. In place of DATASET, a path such as /orders.csv names a view that runs in the background.

    The command keeps .NAME.key and .NAME.part (or .NAME.parts) beside its output until the file is saved, and a second
    run for the same output exits 1 meanwhile. With no service it writes in a hidden folder, .exportjobs-*, which only a
    crash leaves behind, and never touches the store or the results that a TOML file names.
    """
    place = {name: words.pop(name) for name in ("url", "token", "source", "query", "all_tables", "config", "owner")}
    key_file, known_hosts = words.pop("key_file"), words.pop("known_hosts")
    run = _run(deadline := time.monotonic() + timeout, **place)
    try:
        if not timeout > 0:
            raise ConfigError("--timeout must be more than 0 seconds")
        upload = _upload(output, deadline, key_file=key_file, known_hosts=known_hosts)
        with upload.staged() if upload else nullcontext(output) as path:
            saved = _save(run, path, upload, incremental, sys.stderr.isatty() if progress is None else progress, words)
    except (ExportJobsError, OSError) as error:
        if as_json:
            _print_json(run.job, error=one_line(error), error_code=getattr(error, "code", "local_error"))
        raise Failure(f"{error}{_advice(error, run, output)}", _exit_code(error)) from None
    assert run.job
    if as_json:
        _print_json(run.job, path=click.format_filename(saved))
    else:
        verified = ", SHA-256 verified" if isinstance(run, RemoteRun) else ""
        click.echo(f"Saved {click.format_filename(saved)} ({_summary(run.job)}{verified})")


def _upload(output: str, deadline: float, **options: Path | None) -> "Upload | None":
    given = {name: value for name, value in options.items() if value}
    if given and not output.lower().startswith("sftp://"):
        raise ConfigError("--key-file and --known-hosts go with -o sftp://…")
    if output == "-":
        raise ConfigError("the output must be a file or a folder, since it appears only once it is whole")
    if "://" not in output:
        return None
    from exportjobs.cli.deliver import Upload

    return Upload(output, given, deadline)


def _save(
    run: "RemoteRun | LocalRun",
    output: str,
    upload: "Upload | None",
    incremental: str | None,
    watched: bool,
    words: dict[str, Any],
) -> Path | str:
    """Run the export, and return its path or its URL. The cursor moves last, once the rows are safe."""
    target = destination(Path(output) if words["part_mb"] else output)
    if words["part_mb"] and not target.is_dir():
        check_replaceable(target)
    if isinstance(run, RemoteRun) and (words["dataset"] or "").startswith("/"):
        request = _view_request(incremental=incremental, **words)
    else:
        request = _request(Path("" if holder(target) == target else output), **words)
    if incremental is not None and words["rows"] is not None:
        raise ConfigError("--rows would leave changes out, so it does not go with --incremental")
    with (
        nullcontext() if incremental is None else CursorFile.held(incremental, target) as cursor,
        Display(watched) as display,
    ):
        path = run.export(request | {"since": cursor.since} if cursor else request, target, display, not cursor)
        assert run.job
        saved = upload.send(run.job, path, display) if upload else path
        if cursor:
            cursor.advance(run.job, saved)
        return saved


def _summary(job: Job) -> str:
    files = files_of(job)
    counts = {"part": len(job.files)} if job.files else {}
    if files[0].rows is not None:
        counts["row"] = sum(file.rows or 0 for file in files)
    if job.keys:
        counts["key"] = job.keys.rows or 0
    words = [f"{count:,} {noun}{'' if count == 1 else 's'}" for noun, count in counts.items()]
    return ", ".join([*words, f"{sum(file.bytes for file in files):,} bytes"])


def _run(
    deadline: float,
    url: str | None,
    token: str,
    source: str | None,
    query: str | None,
    all_tables: bool,
    config: Path | None,
    owner: str | None,
) -> "RemoteRun | LocalRun":
    url_is_typed = click.get_current_context().get_parameter_source("url") is ParameterSource.COMMANDLINE
    at_most_one(url=url_is_typed, source=source, config=config)
    if query is not None and not source:
        raise click.UsageError("--query goes with --source")
    if all_tables and (query is not None or not source):
        raise click.UsageError("--all-tables goes with --source, and not with --query")
    if source or config:
        from exportjobs.cli.local import LocalRun

        return LocalRun(source, query, all_tables, config, owner, deadline)
    if not url:
        raise click.UsageError("say where to export from: --url, --source or --config")
    if owner:
        raise click.UsageError("--owner goes with --source or --config; a service takes the owner from the key")
    return RemoteRun(url.strip(), token.strip(), deadline)


def _view_request(dataset: str, **options: Any) -> dict[str, Any]:
    for name, value in options.items():
        if value not in (None, ()):
            raise ConfigError(f"a view decides its own file, so --{name.replace('_', '-')} does not go with it")
    return {"view": dataset}


def _request(
    name: Path,
    *,
    dataset: str | None,
    param: tuple[str, ...],
    where: tuple[str, ...],
    order_by: tuple[str, ...],
    columns: tuple[str, ...],
    rows: int | None,
    part_mb: int | None,
    with_keys: bool | None,
    format: str | None,
    compression: str | None,
    webhook_url: str | None,
    **options: Any,
) -> dict[str, Any]:
    format, compression, tabs = file_kind(name, format, compression)
    if name.name and not (compression or part_mb):  # A file's name overrides a dataset's default compression.
        compression = UNCOMPRESSED
    if options["delimiter"] in ("tab", r"\t") or (tabs and options["delimiter"] is None):
        options["delimiter"] = "\t"
    return {
        "dataset": dataset,
        "format": format,
        "compression": compression,
        "rows": rows,
        "part_mb": part_mb,
        "with_keys": with_keys,
        "params": parse_params(param) or None,
        "columns": parse_list(",".join(columns)) if columns else None,
        "where": parse_where(where) or None,
        "order_by": parse_order(order_by) or None,
        "options": {option: value for option, value in options.items() if value is not None} or None,
        "webhook_url": webhook_url,
    }


def _advice(error: Exception, run: "RemoteRun | LocalRun", output: str) -> str:
    if not isinstance(run, RemoteRun):
        return ""
    if run.job and isinstance(error, TimedOut) and "://" not in output:  # A delivery keeps nothing between runs.
        return f"; run the same command again to pick up {run.job.id}"
    if isinstance(error, ServiceError) and error.status == 401 and not run.token:
        return "; put your key in EXPORTJOBS_TOKEN"
    return ""


def _exit_code(error: Exception) -> int:
    if isinstance(error, ServiceError) and error.status in (401, 403):
        return MISUSE
    return EXIT_CODES.get(type(error), OTHER)


def _print_json(job: Job | None, **outcome: str) -> None:
    fields = msgspec.to_builtins(job) if job else {}
    for linked in (fields, fields.get("keys", {}), *fields.get("files", ())):
        linked.pop("result", None)  # Anyone who has a signed link has the file, and this line ends up in logs.
    fields.pop("zip", None)
    click.echo(msgspec.json.encode(fields | outcome).decode())
