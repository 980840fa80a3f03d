"""Measure exportjobs beside its peers. With no SECTIONS, all are run."""

import importlib
import os
import platform
import sys
import time
import traceback

import click

from scripts.benchmarks.bench import Bench

# Each is a function of a `Bench`, in a module of this package.
SECTIONS = {
    "exports": "exports:formats",
    "untuned": "exports:untuned",
    "long-text": "exports:long_text",
    "tools": "exports:tools",
    "zones": "exports:zones",
    "start": "exports:start",
    "rows": "exports:python_rows",
    "streams": "streams:streams",
    "querysets": "querysets:querysets",
    "background": "views:background",
    "admin": "views:admin",
    "together": "exports:together",
    "memory": "limits:memory",
    "worst-memory": "limits:worst_memory",
    "listing": "limits:listing",
    "big-streams": "big:streams",
    "big-shapes": "big:far_shapes",
    "big-costs": "big:costs",
    "big-memory": "big:memory",
    "deliveries": "deliveries:deliveries",
    "cancel": "limits:cancel",
    "requests": "queues:requests",
    "backlog": "queues:backlog",
    "scale": "scale:finished_jobs",
    "waiting": "waiting:untakeable",
    "fan-out": "fan_out:customers",
    "kinds": "fan_out:param_sets",
    "timing": "waiting:on_time",
    "far": "far:scale_out",
    "migration": "migration:from_version_1",
    "busy": "queues:polls_during_export",
    "latencies": "latencies:latencies",
}
QUICK = ("exports", "tools", "zones", "start", "big-shapes", "latencies")


@click.command(help=__doc__)
@click.argument("sections", nargs=-1, type=click.Choice(list(SECTIONS)))
@click.option("--quick", is_flag=True, help="The main paths on a fifth of the rows: a measure for use before a commit.")
@click.option("--smoke", is_flag=True, help="Few rows and one run: a check that the sections work, not a measure.")
@click.option("--rows", type=click.IntRange(1000), help="Of the main table; other sizes follow.  [default: 1000000]")
@click.option("--runs", type=click.IntRange(1), help="For each median; fewer of a slow thing.  [default: 3]")
def main(sections, quick, smoke, rows, runs):
    print(f"{platform.system()} {platform.machine()}, {os.cpu_count()} cores, Python {platform.python_version()}")
    if quick:
        print("Fixed costs weigh more on fewer rows, so compare these figures with another quick run's.")
    began, broken = time.monotonic(), []
    rows = rows or (5000 if smoke else 200_000 if quick else 1_000_000)
    with Bench(rows, runs or (1 if smoke else 3), smoke) as bench:
        for name in sections or (QUICK if quick else SECTIONS):
            module, function = SECTIONS[name].split(":")
            try:
                getattr(importlib.import_module(f"{__package__}.{module}"), function)(bench)
            except Exception:  # A long run goes on to its other sections.
                traceback.print_exc()
                broken.append(name)
    print(f"\nTargets met: {sum(bench.verdicts)} of {len(bench.verdicts)}, in {time.monotonic() - began:.0f} s")
    if broken:
        sys.exit(f"These sections did not finish: {', '.join(broken)}")


main()
