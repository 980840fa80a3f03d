"""The routes that tell an admin how the whole service stands."""

from datetime import datetime

import msgspec
from werkzeug.wrappers import Response

from exportjobs.store import activity, counters, follow_ups, workers
from exportjobs.store.claim import running_by
from exportjobs.store.clock import to_datetime
from exportjobs.tasks.schedule_status import ScheduleStatus, schedule_statuses
from exportjobs.web.call import Call
from exportjobs.web.replies import PRIVATE, Reply

_MOST_FAILING = 20


class Process(msgspec.Struct):
    """A live process of the service. One with no threads only answers requests.

    `stuck` counts the threads whose tasks have ignored being stopped.
    """

    host: str
    pid: int
    threads: int
    running: int
    stuck: int
    stopping: bool
    started_at: datetime


class Lane(msgspec.Struct):
    name: str
    limit: int
    running: int


class Service(msgspec.Struct):
    """The whole service at one moment. `activity` leaves out the minutes in which no process ran.

    Of the jobs that are `queued`, those that are `queued_by_schedules` do not count against `queue_size`.
    """

    now: datetime
    queued: int
    queued_by_schedules: int
    queue_size: int
    running: int
    oldest_wait_seconds: float
    processes: list[Process]
    lanes: list[Lane]
    schedules: list[ScheduleStatus]
    failing_follow_ups: list[follow_ups.FailingFollowUp]
    activity: list[activity.Minute]


def show_service(call: Call) -> Reply:
    """Show the queue, the live processes, and the last hour's throughput and waiting time."""
    store = call.jobs.store
    now, running, in_lane = store.now(), running_by(store, "worker"), running_by(store, "lane")
    processes = [
        Process(
            each.host,
            each.pid,
            each.threads,
            running.get(each.id, 0),
            each.stuck,
            each.leaving > 0,
            to_datetime(each.started),
        )
        for each in sorted(workers.live(store), key=lambda each: each.started)
    ]
    service = Service(
        now=to_datetime(now),
        queued=counters.waiting(store),
        queued_by_schedules=counters.waiting(store, counters.BY_SCHEDULES),
        queue_size=call.jobs.settings.queue_size,
        running=sum(running.values()),
        oldest_wait_seconds=activity.oldest_wait(store, now),
        processes=processes,
        lanes=[Lane(name, limit, in_lane.get(name, 0)) for name, limit in call.jobs.settings.lanes.items()],
        schedules=schedule_statuses(store, call.jobs.registry),
        failing_follow_ups=follow_ups.failing(store, _MOST_FAILING),
        activity=activity.recent(store, now),
    )
    return Reply(service)


def show_metrics(call: Call) -> Response:
    """Give the whole service's metrics in Prometheus's text format."""
    from exportjobs.web.metrics import exposition  # which loads prometheus-client

    return Response(exposition(call.jobs), headers=PRIVATE, content_type="text/plain; version=0.0.4; charset=utf-8")
