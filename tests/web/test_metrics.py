import subprocess
import sys
import time
from datetime import UTC, datetime

import pytest
from prometheus_client.parser import text_string_to_metric_families
from werkzeug.test import Client

from exportjobs import Caller, RowsDataset, create_app, open_access
from exportjobs.errors import InvalidRequest, QueueFull
from exportjobs.store import activity, follow_ups
from exportjobs.store.clock import SECOND
from tests.support.processes import eventually
from tests.support.service import serve

MINUTE = 60 * SECOND


def parse(text):
    """Each sample by its name without the prefix, and its labels' values in the order of their names."""
    samples = (sample for family in text_string_to_metric_families(text) for sample in family.samples)
    return {
        " ".join([sample.name.removeprefix("exportjobs_"), *dict(sorted(sample.labels.items())).values()]): sample.value
        for sample in samples
    }


def get(jobs, path):
    return Client(create_app(jobs, auth=open_access)).get(path)


def metrics(jobs):
    return parse(get(jobs, "/metrics").text)


def test_either_of_two_processes_reports_the_jobs_of_both(store_url, tmp_path):
    settings = {"store": store_url, "workers": 1, "queue_size": 1}
    with (
        serve(tmp_path, "--app", "tests.support.app:app", **settings) as one,
        serve(tmp_path, "--app", "tests.support.app:app", **settings) as two,
    ):
        for service, task in ((one, "write"), (two, "write"), (two, "fail")):
            service.reaches(service.submit(task))
        held = []
        for service in (one, two):
            held.append(service.submit("until_file", path=str(tmp_path / "go")))
            service.reaches(held[-1], "running")
        one.request("DELETE", f"/v1/jobs/{one.submit('echo')}")
        two.submit("echo")
        assert one.request("POST", "/v1/jobs", json={"task": "echo"}).status_code == 503

        def scrape(service):
            return parse(service.request("GET", "/metrics").text)

        eventually(lambda: scrape(two)["refusals_total queue_full"])
        expected = {
            "jobs_queued": 1,
            "jobs_running": 2,
            "processes": 2,
            "worker_threads": 2,
            "jobs_finished_total succeeded write": 2,
            "jobs_finished_total failed fail": 1,
            "jobs_finished_total canceled echo": 1,
            "jobs_finished_total failed write": 0,
            "file_bytes_total write": 10,
            "refusals_total queue_full": 1,
            "wait_seconds_count": 5,
            "run_seconds_count": 3,
            "run_seconds_bucket +Inf": 3,
        }
        for service in (one, two):
            found = scrape(service)
            assert {name: found[name] for name in expected} == expected
            assert found["oldest_wait_seconds"] > 0

        processes = one.request("GET", "/v1/service").json()["processes"]
        assert [process["running"] for process in processes] == [1, 1]
        (tmp_path / "go").touch()
        assert {one.reaches(job_id)["value"] for job_id in held} == {process["pid"] for process in processes}


def test_pruning_lowers_no_counter_and_any_task_name_is_one_label(manager):
    name = 'big "orders"\\\n{é}'
    with manager(retention=0.5) as jobs:
        jobs.register(RowsDataset(name, lambda ctx: [{"id": 1}, {"id": 2}]))
        jobs.submit(name)
        eventually(lambda: not jobs.list())
        found = metrics(jobs)
    assert (found[f"jobs_finished_total succeeded {name}"], found[f"rows_total {name}"]) == (1, 2)


def test_a_duration_counts_in_each_bucket_that_holds_it(jobs):
    job = jobs.wait(jobs.submit("sleep", {"seconds": 0.12}).id)
    found = metrics(jobs)
    assert [found[f"run_seconds_bucket {bound}"] for bound in ("0.01", "0.1", "600.0", "+Inf")] == [0, 0, 1, 1]
    assert found["run_seconds_sum"] == pytest.approx((job.finished_at - job.started_at).total_seconds())


def test_refusals_are_counted_by_code(manager):
    with manager(workers=0, queue_size=1) as jobs:
        jobs.submit("echo")
        for task, error in (("echo", QueueFull), ("echo", QueueFull), ("unknown", InvalidRequest)):
            with pytest.raises(error):
                jobs.submit(task)
        eventually(lambda: metrics(jobs)["refusals_total invalid_request"] == 1)
        assert metrics(jobs)["refusals_total queue_full"] == 2


def test_the_oldest_wait_leaves_out_a_back_off(manager):
    jobs = manager(workers=0)
    jobs.submit("echo")
    for status, due_in, wait in (("queued", -100, 100), ("delayed", 100, 0)):
        due = time.time_ns() // 1000 + due_in * SECOND
        jobs.store.write(lambda tx, new=(status, due): tx.send("UPDATE exportjobs_jobs SET status = ?, due = ?", new))
        assert metrics(jobs)["oldest_wait_seconds"] == pytest.approx(wait, rel=0.5)


def test_a_webhook_is_pending_from_its_jobs_end(manager):
    jobs = manager()  # never started, so nothing is sent
    job = jobs.submit("echo")
    jobs.store.write(lambda tx: tx.send_update("jobs", {"id": job.id}, webhook_url="http://127.0.0.1/"))
    assert follow_ups.pending(jobs.store) == {}
    jobs.cancel(job.id)
    assert follow_ups.pending(jobs.store) == {"webhook": 1}


@pytest.mark.parametrize("path", ["/metrics", "/v1/service"])
def test_only_admins_see_the_whole_service(jobs, path):
    for caller, status in ((None, 401), ("acme", 403), (Caller("ops", admin=True), 200)):
        assert Client(create_app(jobs, auth=lambda request, caller=caller: caller)).get(path).status_code == status


def test_a_service_that_is_never_scraped_does_not_load_prometheus_client():
    check = "import sys, exportjobs.web; sys.exit('prometheus_client' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


def test_activity_shows_jobs_as_soon_as_they_end(jobs):
    eventually(lambda: get(jobs, "/v1/service").json["activity"])
    for task in ("echo", "echo", "fail"):
        jobs.wait(jobs.submit(task).id)
    minutes = get(jobs, "/v1/service").json["activity"]
    assert [sum(minute[name] for minute in minutes) for name in ("succeeded", "failed", "canceled")] == [2, 1, 0]


def test_activity_is_what_happened_between_samples_for_an_hour(manager):
    store = manager().store

    def sample_then(minute, counts):
        def change(tx):
            tx.now = minute * MINUTE + 5 * SECOND
            activity.sample(tx)
            for name, amount in counts.items():
                tx.counts[name] += amount

        store.write(change)

    sample_then(0, {"finished succeeded a": 100})
    sample_then(70, {"finished succeeded a": 2, "finished succeeded b": 1, "wait 0": 1, "wait sum": SECOND})
    sample_then(70, {"finished failed a": 1, "wait 3": 1, "wait sum": 5 * SECOND})  # as a second process would
    sample_then(72, {"finished canceled a": 4})
    assert activity.recent(store, 73 * MINUTE) == [
        activity.Minute(datetime(1970, 1, 1, 1, 10, tzinfo=UTC), 3, 1, 0, 3.0),
        activity.Minute(datetime(1970, 1, 1, 1, 12, tzinfo=UTC), 0, 0, 4, None),
    ]
    assert store.run("SELECT count(*) FROM exportjobs_samples") == [(2,)]
