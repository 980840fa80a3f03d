"""The `exportjobs` command. A subcommand's module is loaded only to run it, so that a poller starts fast."""

import atexit
import gc
from importlib import import_module
from typing import Any

import click

from exportjobs.errors import ConfigError, ExportJobsError
from exportjobs.versions import require_recent

require_recent("click")

# The command `serve` is the function `serve` in `cli/serve.py`, and so on.
COMMANDS = {
    "serve": "Run the service.",
    "worker": "Run jobs, with no HTTP.",
    "export": "Export to a file, from a service or a database.",
    "jobs": "List, show, cancel, retry and erase jobs.",
    "schedules": "Show each schedule's last outcome and next run.",
    "keys": "Create, list and revoke API keys.",
    "check": "Check the settings, the store and the datasets.",
    "migrate": "Bring the store's schema up to date.",
}


def one_line(message: object) -> str:
    """Text that may come from elsewhere, with nothing in it that a terminal would obey."""
    return "".join(char if char.isprintable() else "?" for char in " ".join(str(message).split()))


def at_most_one(**options: object) -> None:
    if len(given := [f"--{name}" for name, value in options.items() if value]) > 1:
        raise click.UsageError(f"{' and '.join(given)} cannot be used together")


class Interrupted(ExportJobsError):
    code = "interrupted"


class Failure(click.ClickException):
    """Ends the command with one line on standard error."""

    def __init__(self, message: object, exit_code: int) -> None:
        super().__init__(one_line(message))
        self.exit_code = exit_code  # type: ignore[misc]  # click types it as a class variable


class Commands(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, name: str) -> click.Command | None:
        return getattr(import_module(f"{__name__}.{name}"), name) if name in COMMANDS else None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        with formatter.section("Commands"):
            formatter.write_dl(list(COMMANDS.items()))

    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except ExportJobsError as error:
            raise Failure(error, 2 if isinstance(error, ConfigError) else 1) from error


@click.group("exportjobs", cls=Commands, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(package_name="exportjobs", prog_name="exportjobs")
def main() -> None:
    """Big exports and other long jobs behind a web API."""
    if click.get_current_context().invoked_subcommand == "export":
        atexit.register(gc.freeze)  # Python's last collections would take longer than a small export does.
