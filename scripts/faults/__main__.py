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

_FAULTS_A_SECOND = 1.5  # This is about what the targets' rests come to.
_MOST_JOBS_A_SECOND = 25


@click.command()
@click.option("--store", "stores", type=click.Choice(["sqlite", "postgres"]), multiple=True, help="[default: both]")
@click.option("--faults", default=200, show_default=True, help="This many, at one or two a second.")
@click.option("--jobs", default=5000, show_default=True, help="At least this many.")
@click.option("--seed", type=int, help="It fixes the faults and the jobs, though not their timing.  [default: random]")
@click.option("--seconds", default=1800, show_default=True, help="The most that a store's run may take.")
def main(stores, faults, jobs, seed, seconds):
    """Kill, freeze and reload the processes of a busy service, then check that it lost nothing.

    Some jobs are resumable exports, from a PostgreSQL server that has outages. With a PostgreSQL store the files go to
    S3, and both of those suffer faults too. Hooks crash and hang, one node has older code, and the consumer of an
    incremental schedule goes away. The receivers of deliveries are away, slow or full, or refuse our keys.
    """
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # so that the servers are ended too
    seed = random.randrange(10**6) if seed is None else seed
    for store in stores or ("sqlite", "postgres"):
        folder = Path(tempfile.mkdtemp(prefix="exportjobs-chaos-"))
        click.echo(f"{store}, seed {seed}")
        if wrongs := run(folder, store, faults, jobs, seed, seconds):
            sys.exit("\n".join([*wrongs[:20], f"FAILED: {len(wrongs)} things are wrong. The logs are in {folder}"]))
        click.echo(
            "  passed: no job lost or unfinished, no final state changed, every file and row verified, no strays"
        )
        shutil.rmtree(folder)


def run(folder, store, faults, jobs, seed, seconds):
    with contextlib.ExitStack() as stack:
        cluster = Cluster(stack, folder, store)
        began = time.monotonic()
        traffic = Traffic(cluster.urls, seed, rate=min(_FAULTS_A_SECOND * jobs / max(faults, 1), _MOST_JOBS_A_SECOND))
        threads = stack.enter_context(ThreadPoolExecutor(24))
        limit = threading.Timer(seconds, traffic.over.set)
        for end in (limit.cancel, traffic.over.set, traffic.enough.set):
            stack.callback(end)
        limit.start()
        submitters = [threads.submit(traffic.submit_steadily) for _ in range(8)]
        pollers = [threads.submit(traffic.poll_steadily) for _ in range(8)]

        struck, targets = [], [*cluster.servers, *cluster.nodes]
        strikers = [
            threads.submit(_strike, target, random.Random(f"{seed} {number}"), traffic.enough, struck, faults)
            for number, target in enumerate(targets)
        ]
        while not traffic.over.is_set() and (len(struck) < faults or len(traffic.accepted) < jobs):
            time.sleep(0.1)
            for striker in wait(strikers, 0).done:
                striker.result()
        traffic.enough.set()
        for work in (*strikers, *submitters):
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
        click.echo(f"  {cluster.feed.summary()}\n  {cluster.receivers.summary()}")
        # A process sweeps as it starts, and hourly after that.
        click.echo(f"  {strays(cluster, traffic)} files were left for the sweep")
        cluster.nodes[-1].stop_node(0)
        with contextlib.suppress(AssertionError):
            eventually(lambda: not strays(cluster, traffic), 600, every=2)
        return wrongs + ([f"{count} stray files"] if (count := strays(cluster, traffic)) else [])


def _strike(target, dice, enough, struck, faults):
    """Faults overlap, but not on one target. The first comes soon, so that even a short run has one of each target."""
    pause = dice.uniform(0, 1)
    while not enough.wait(pause) and len(struck) < faults:
        fault = dice.choice(target.faults)
        struck.append(fault.__name__.replace("_", " "))
        fault(dice.random())
        pause = dice.uniform(0, 2 * target.rest)


def _report(struck, traffic, seconds):
    def tally(counts):
        return f"{counts.total():,}: " + ", ".join(f"{count:,} {name}" for name, count in counts.most_common())

    finals = [job.final for job in traffic.accepted if job.final]
    click.echo(f"  faults {tally(collections.Counter(struck))}")
    click.echo(f"  jobs {tally(collections.Counter(job['status'] for job in finals))}")
    exports = [job for job in finals if "request" in job and job["status"] == "succeeded"]
    resumed = sum(any(each["code"] == "several_snapshots" for each in job.get("warnings", ())) for job in exports)
    click.echo(f"  {len(exports):,} exports succeeded, of which {resumed:,} had resumed")
    click.echo(f"  {sum(job['attempt'] > 1 for job in finals):,} jobs took more than one attempt; {seconds:.0f} s")


main(prog_name="scripts/chaos")
