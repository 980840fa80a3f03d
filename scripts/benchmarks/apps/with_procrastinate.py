import os
import time

import procrastinate

from scripts.benchmarks.apps.front import flask_app

queue = procrastinate.App(connector=procrastinate.PsycopgConnector(conninfo=os.environ["BENCH_STORE"], max_size=8))


@queue.task
def noop():
    pass


@queue.task
def hold():
    time.sleep(3600)


def look_up(job_id):
    """It keeps no value, and so no time at which the task ran."""
    return 0 if queue.job_manager.get_job_status(int(job_id)).value == "succeeded" else None


def create_app():
    queue.open()
    return flask_app(lambda task: globals()[task].defer(), look_up)
