"""Tables and JSON for the commands that show things."""

from collections.abc import Iterable, Sequence
from datetime import datetime

import click
import msgspec

from exportjobs.cli import one_line

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")


def print_json(value: object) -> None:
    click.echo(msgspec.json.format(msgspec.json.encode(value)))


def print_table(rows: Iterable[Sequence[object]], indent: str = "") -> None:
    cells = [[_cell(value) for value in row] for row in rows]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        click.echo(indent + "  ".join(map(str.ljust, row, widths)).rstrip())


def _cell(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    return "-" if value is None else f"{value:,}" if type(value) is int else one_line(value)
