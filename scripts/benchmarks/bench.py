"""What the sections share: the size of the run, its servers, and how figures are taken and printed."""

import contextlib
import statistics
import tempfile
import time
from functools import cached_property
from pathlib import Path

from tests.support.databases import Database
from tests.support.mariadb import MariaDB
from tests.support.postgres import Postgres


class Bench(contextlib.ExitStack):
    """A server starts when a section first asks for it, and stops when the run ends."""

    def __init__(self, rows, runs, smoke):
        super().__init__()
        self.rows, self.runs, self.smoke = rows, runs, smoke
        self.verdicts = []

    @cached_property
    def folder(self):
        return Path(self.enter_context(tempfile.TemporaryDirectory(prefix="exportjobs-bench-")))

    @cached_property
    def postgres(self):
        return self.enter_context(Postgres(durable=True))

    @cached_property
    def sources(self):
        """An empty database of each kind, by its name."""
        mariadb = self.enter_context(MariaDB("--innodb-buffer-pool-size=1G", "--max-allowed-packet=256M"))
        kinds = {"PostgreSQL": ("postgres", self.postgres), "SQLite": ("sqlite", None), "MariaDB": ("mariadb", mariadb)}
        return {name: self.enter_context(Database(*kind, self.folder)) for name, kind in kinds.items()}

    def medians(self, *timers, patience=8):
        """The median of each function's seconds. They take turns, and one that has had `patience` seconds sits out."""
        samples = [[] for _ in timers]
        for _ in range(self.runs):
            for timer, seconds in zip(timers, samples, strict=True):
                if sum(seconds) < patience:
                    seconds.append(timer())
        return list(map(statistics.median, samples))

    def title(self, text):
        print(f"\n{text}  [{time.strftime('%H:%M:%S')}]", flush=True)

    def compare(self, label, ours, peer, theirs, target=None, unit="s", more_is_better=False):
        """Print our figure, a peer's, and how many times better ours is."""
        ratio = ours / theirs if more_is_better else theirs / ours
        verdict = self._verdict(ratio >= target, f"{target:.3g}x") if target else ""
        print(f"  {label:40}{ours:9.2f} {unit:3} {peer:>20}{theirs:9.2f} {unit:3}{ratio:7.2f}x{verdict}", flush=True)

    def bound(self, label, ours, unit, most=None):
        """Print a figure that has no peer, and must stay under `most`."""
        verdict = self._verdict(ours < most, f"under {most:g}") if most else ""
        print(f"  {label:40}{ours:9.2f} {unit:3}{verdict}", flush=True)

    def _verdict(self, is_met, target):
        self.verdicts.append(is_met)
        return f"   target {target}: {'met' if is_met else 'MISSED'}"
