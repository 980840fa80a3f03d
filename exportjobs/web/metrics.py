"""Prometheus metrics. They come from the store, so every process reports the same figures for the whole service."""

import itertools
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from exportjobs.errors import InvalidRequest, OwnerLimit, QueueFull, Unavailable
from exportjobs.job import FINAL, FOLLOW_UP_KINDS, HOOK, WEBHOOK
from exportjobs.manager import Manager
from exportjobs.store import activity, counters, follow_ups, workers
from exportjobs.store.claim import running_by
from exportjobs.store.clock import SECOND, to_micros
from exportjobs.store.counters import BUCKETS
from exportjobs.tasks.schedule_status import schedule_statuses

# Each key is the first word of a counter's name in the store. The name's other words are its labels.
_COUNTERS = {
    "finished": ("jobs_finished", "Jobs that have ended.", ("status", "task")),
    "rows": ("rows", "Rows in the files of jobs that succeeded.", ("task",)),
    "bytes": ("file_bytes", "Bytes in the files of jobs that succeeded.", ("task",)),
    "refused": ("refusals", "Submits that the manager refused, not those that stopped before it.", ("code",)),
    "gave_up": ("follow_ups_failed", "Follow-ups that were given up.", ("kind",)),
}
_HISTOGRAMS = {
    "wait": "How long each attempt waited for a worker.",
    "run": "How long each job took, from its first start to its end, retries included.",
}


def exposition(jobs: Manager) -> bytes:
    return generate_latest(_StoreCollector(jobs))


@dataclass(eq=False)
class _StoreCollector(Collector):
    jobs: Manager

    def collect(self) -> Iterator[Metric]:
        counts = _zeros(self.jobs) | counters.totals(self.jobs.store)
        return itertools.chain(
            _gauges(self.jobs), _lanes(self.jobs), _schedules(self.jobs), _counters(counts), _histograms(counts)
        )


def _zeros(jobs: Manager) -> dict[str, int]:
    """Prometheus sees no increase in a series that first appears at 1, so an alert would miss the first failure."""
    endings = (f"finished {status} {task}" for status in FINAL for task in list(jobs.tasks))
    refusals = (f"refused {error.code}" for error in (InvalidRequest, OwnerLimit, QueueFull, Unavailable))
    return dict.fromkeys((*endings, *refusals, *(f"gave_up {kind}" for kind in FOLLOW_UP_KINDS)), 0)


def _gauges(jobs: Manager) -> Iterator[Metric]:
    store = jobs.store
    now, pending = store.now(), follow_ups.pending(store)
    live = workers.live(store)
    for name, meaning, value in (
        ("jobs_queued", "Waiting jobs, but for those with a future run_at.", counters.waiting(store)),
        ("jobs_queued_by_schedules", "Waiting jobs that take no room.", counters.waiting(store, counters.BY_SCHEDULES)),
        ("jobs_running", "Jobs that are running.", sum(running_by(store, "worker").values())),
        ("oldest_wait_seconds", "The longest that a queued job has waited.", activity.oldest_wait(store, now)),
        ("queue_size", "How many jobs may wait.", jobs.settings.queue_size),
        ("processes", "Live processes.", len(live)),
        ("worker_threads", "Threads that can take a job.", sum(each.threads for each in live if not each.leaving)),
        ("webhooks_pending", "Webhooks that are still to be delivered.", pending.get(WEBHOOK, 0)),
        ("hooks_pending", "Calls of on_finish hooks that have not yet succeeded.", pending.get(HOOK, 0)),
        ("stuck_threads", "Threads whose tasks have ignored being stopped.", sum(each.stuck for each in live)),
        ("results_writable", "Whether the process that answers can store new files.", int(not jobs.files.troubles())),
    ):
        yield GaugeMetricFamily(f"exportjobs_{name}", meaning, value)
    by_kind = GaugeMetricFamily("exportjobs_follow_ups_pending", "Follow-ups that are still owed.", labels=["kind"])
    for kind in FOLLOW_UP_KINDS:
        by_kind.add_metric([kind], pending.get(kind, 0))
    yield by_kind


def _lanes(jobs: Manager) -> Iterator[Metric]:
    family = GaugeMetricFamily("exportjobs_lane_running", "Jobs that are running in a lane.", labels=["lane"])
    running = running_by(jobs.store, "lane")
    for lane in jobs.settings.lanes:
        family.add_metric([lane], running.get(lane, 0))
    yield family


def _schedules(jobs: Manager) -> Iterator[Metric]:
    now, labels = jobs.store.now(), ["schedule"]
    failing = GaugeMetricFamily("exportjobs_schedule_failing", "Whether its tick or its job went wrong.", labels=labels)
    overdue = GaugeMetricFamily("exportjobs_schedule_overdue_seconds", "How late its next tick is.", labels=labels)
    skipped = CounterMetricFamily("exportjobs_schedule_skipped", "Ticks that made no job.", labels=labels)
    untaken = GaugeMetricFamily("exportjobs_schedule_untaken_runs", "Runs that its cursor waits for.", labels=labels)
    for each in schedule_statuses(jobs.store, jobs.registry):
        failing.add_metric([each.name], each.failing)
        untaken.add_metric([each.name], each.untaken)
        overdue.add_metric([each.name], max(now - to_micros(each.next_run), 0) / SECOND)
        skipped.add_metric([each.name], each.skipped)
    yield from (failing, overdue, skipped, untaken)


def _counters(counts: Mapping[str, int]) -> Iterator[Metric]:
    for word, (name, meaning, labels) in _COUNTERS.items():
        family = CounterMetricFamily(f"exportjobs_{name}", meaning, labels=labels)
        for counter in sorted(counter for counter in counts if counter.startswith(f"{word} ")):
            family.add_metric(counter.split(" ", len(labels))[1:], counts[counter])
        yield family


def _histograms(counts: Mapping[str, int]) -> Iterator[Metric]:
    for word, meaning in _HISTOGRAMS.items():
        within = itertools.accumulate(counts.get(f"{word} {index}", 0) for index in range(len(BUCKETS)))
        buckets = list(zip(map(floatToGoString, BUCKETS), within, strict=True))
        seconds = counts.get(f"{word} sum", 0) / SECOND
        yield HistogramMetricFamily(f"exportjobs_{word}_seconds", meaning, buckets, seconds)
