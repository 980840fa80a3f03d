import os
import time

from celery import Celery

from scripts.benchmarks.apps.front import flask_app

celery = Celery(broker=os.environ["BENCH_STORE"], backend=os.environ["BENCH_STORE"])


@celery.task
def noop():
    return time.time()


@celery.task
def hold():
    time.sleep(3600)


def submit(task):
    result = globals()[task].delay()
    return result.id


app = flask_app(submit, lambda job_id: celery.backend.get_task_meta(job_id, cache=False)["result"])
