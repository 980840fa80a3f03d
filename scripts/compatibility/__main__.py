"""The command line of scripts/compat."""

import time
import traceback

import click

from scripts.compatibility import programs, suites
from scripts.compatibility.django import django
from scripts.compatibility.flights import flights
from scripts.compatibility.packages import packages
from scripts.compatibility.restarts import restarts
from scripts.compatibility.workbook import workbook

# A part installs what it needs, raises if it fails, and returns the versions that it ran.
SUITES = (suites.mysql, suites.minio, suites.postgres, suites.sqlite)
PARTS = {part.__name__: part for part in (*SUITES, django, packages, workbook, flights, restarts)}


@click.command(epilog="\b\n" + "\n".join(f"{name:10}{part.__doc__}" for name, part in PARTS.items()))
@click.argument("parts", nargs=-1, type=click.Choice(list(PARTS)), metavar="[PART]...")
def main(parts):
    """Run the named parts, or all of them.

    Programs come from conda-forge or Debian, and are kept in the folder that COMPAT_CACHE names. PYTEST_ADDOPTS
    passes options to the parts that run tests, and TEST_POSTGRES_BIN names the folder of another PostgreSQL. The sqlite
    part needs Debian. On a processor that is not x86, MySQL and MinIO run under QEMU. As root on Debian, this installs
    QEMU and npm if they are missing.
    """
    programs.claim_cache()
    outcomes = []
    for name in parts or PARTS:
        click.echo(f"== {name}")
        started = time.monotonic()
        try:
            outcome, detail = "passed", PARTS[name]()
        except Exception as error:
            traceback.print_exc()
            outcome, detail = "FAILED", type(error).__name__
        outcomes.append(outcome)
        click.echo(f"== {name} {outcome} in {time.monotonic() - started:.0f} s: {detail}")
    raise SystemExit("FAILED" in outcomes)


main(prog_name="scripts/compat")
