import collections
import contextlib
import random
import shutil
import signal
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor, wait
from pathlib import Path

import click

from scripts.faults.audit import audit, strays
from scripts.faults.cluster import Cluster
from scripts.faults.traffic import Traffic
from tests.support.processes import eventually

_BETWEEN_FAULTS = 0.6  # seconds, on average
_ROUND = 18  # faults of nodes, for each one of the database and of S3


@click.command()
@click.option("--store", "stores", type=click.Choice(["sqlite", "postgres"]), multiple=True, help="[default: both]")
@click.option("--faults", default=200, show_default=True, help="At least this many.")
@click.option("--jobs", default=5000, show_default=True, help="At least this many.")
@click.option("--seed", type=int, help="It fixes the faults and the jobs, though not their timing.  [default: random]")
@click.option("--seconds", default=1200, show_default=True, help="The most that a store's run may take.")
def main(stores, faults, jobs, seed, seconds):
    """Kill, freeze and reload the processes of a busy service, then check that it lost nothing.

    With PostgreSQL the files go to S3, and both servers suffer faults too.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are ended too
    seed = random.randrange(10**6) if seed is None else seed
    for store in stores or ("sqlite", "postgres"):
        folder = Path(tempfile.mkdtemp(prefix="exportjobs-chaos-"))
        click.echo(f"{store}, seed {seed}")
        if wrongs := run(folder, store, faults, jobs, seed, seconds):
            sys.exit("\n".join([*wrongs[:20], f"FAILED: {len(wrongs)} things are wrong. The logs are in {folder}"]))
        click.echo("  passed: no job lost or unfinished, no final state changed, one verified file a success, no other")
        shutil.rmtree(folder)


def run(folder, store, faults, jobs, seed, seconds):
    with contextlib.ExitStack() as stack:
        cluster = Cluster(stack, folder, store)
        began = time.monotonic()
        traffic = Traffic(cluster.urls, seed, rate=jobs / max(faults, 1))  # there is about a fault a second
        threads = stack.enter_context(ThreadPoolExecutor(24))
        limit = threading.Timer(seconds, traffic.over.set)
        for end in (limit.cancel, traffic.over.set, traffic.enough.set):
            stack.callback(end)
        limit.start()
        submitters = [threads.submit(traffic.submit_steadily) for _ in range(8)]
        pollers = [threads.submit(traffic.poll_steadily) for _ in range(8)]

        struck, latest = collections.Counter(), {}
        for target, fault, chance, pause in _plan(cluster, random.Random(seed)):
            if traffic.over.wait(pause) or (struck.total() >= faults and len(traffic.accepted) >= jobs):
                break
            if target in latest:  # faults overlap, but not on one target
                latest[target].result()
            latest[target] = threads.submit(fault, chance)
            struck[fault.__name__.replace("_", " ")] += 1
        traffic.enough.set()
        for work in (*latest.values(), *submitters):
            work.result()

        while traffic.unfinished.unfinished_tasks and not traffic.over.is_set():
            for poller in wait(pollers, 0.1).done:
                poller.result()
        if traffic.over.is_set():
            return [f"after {seconds} s, {traffic.unfinished.unfinished_tasks} jobs are unfinished", *traffic.wrongs]
        _report(struck, traffic, time.monotonic() - began)
        wrongs = list(audit(cluster, traffic))
        if traffic.over.is_set():
            return [f"after {seconds} s, the audit is unfinished"]
        # A process sweeps as it starts, and hourly after that.
        click.echo(f"  {strays(cluster, traffic)} files were left for the sweep")
        cluster.nodes[-1].stop_node(0)
        with contextlib.suppress(AssertionError):
            eventually(lambda: not strays(cluster, traffic), 60, every=0.5)
        return wrongs + ([f"{count} stray files"] if (count := strays(cluster, traffic)) else [])


def _plan(cluster, dice):
    """Faults without end. The servers' come first in each round, so that even a short run has them."""
    while True:
        for target in [*cluster.servers, *dice.choices(cluster.nodes, k=_ROUND)]:
            yield target, dice.choice(target.faults), dice.random(), dice.uniform(0, 2 * _BETWEEN_FAULTS)


def _report(struck, traffic, seconds):
    def tally(counts):
        return f"{counts.total():,}: " + ", ".join(f"{count:,} {name}" for name, count in counts.most_common())

    finals = [job.final for job in traffic.accepted if job.final]
    click.echo(f"  faults {tally(struck)}")
    click.echo(f"  jobs {tally(collections.Counter(job['status'] for job in finals))}")
    click.echo(f"  {sum(job['attempt'] > 1 for job in finals):,} jobs took more than one attempt; {seconds:.0f} s")


main(prog_name="scripts/chaos")
