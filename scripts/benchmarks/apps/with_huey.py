import os
import time

from huey import RedisHuey, SqliteHuey

from scripts.benchmarks.apps.front import flask_app

store = os.environ["BENCH_STORE"]
huey = RedisHuey(url=store) if store.startswith("redis") else SqliteHuey(filename="huey.db", fsync=True, timeout=60)


@huey.task()
def noop():
    return time.time()


@huey.task()
def hold():
    time.sleep(3600)


app = flask_app(lambda task: globals()[task]().id, lambda job_id: huey.result(job_id, preserve=True))
