"""The job routes, on both stores."""

import json
import re
import tracemalloc

import pytest
from werkzeug.test import Client

from exportjobs import RowsDataset, create_app, open_access


@pytest.fixture
def http(jobs):
    jobs.register(RowsDataset("numbers", rows=lambda ctx: ({"n": n} for n in range(3))))
    return Client(create_app(jobs, auth=open_access))


def test_a_job_is_accepted_and_then_shown_with_only_the_fields_that_say_something(http, jobs):
    accepted = http.post("/v1/exports", data="{}")
    job_id = accepted.json["id"]
    assert re.fullmatch("job_[0-9a-f]{32}", job_id)
    assert (accepted.status_code, accepted.location, accepted.headers["Retry-After"]) == (
        202,
        f"/v1/jobs/{job_id}",
        "1",
    )
    always = {"id", "task", "status", "progress_percent", "attempt", "cancel_requested", "created_at", "request"}
    assert set(accepted.json) == always
    jobs.wait(job_id)
    shown = http.get(accepted.location)
    assert set(shown.json) == always | {"rows_done", "started_at", "finished_at", "result", "file", "columns"}
    assert "Retry-After" not in shown.headers
    assert "no-store" in shown.headers["Cache-Control"]
    assert http.get(shown.json["result"], buffered=True).text.split() == ["n", "0", "1", "2"]


def test_a_key_replays_whether_quoted_or_bare_and_whatever_the_order_of_the_json(http):
    def post(key, body):
        return http.post("/v1/exports", data=body, headers={"Idempotency-Key": key})

    first = post('"k"', '{"rows": 2, "format": "csv"}')
    again = post("k", '\ufeff{"format": "csv",\r\n "rows": 2}\r\n')
    assert (again.status_code, again.json["id"], again.location) == (200, first.json["id"], first.location)
    assert "replayed" not in again.json
    assert post("k", '{"rows": 1}').json["code"] == "key_conflict"


@pytest.mark.parametrize(
    ("path", "body", "title"),
    [
        ("/v1/exports", '{"rows": ', "the body is not valid JSON"),
        ("/v1/exports", "[]", "must be a JSON object"),
        ("/v1/exports", "{}".encode("utf-16"), "UTF-8"),
        ("/v1/exports", '{"rows": NaN}', "NaN is not a JSON value"),
        ("/v1/exports", '{"rows": 1, "rows": 2}', "gives 'rows' twice"),
        ("/v1/exports", '{"dataset": "number"}', "no dataset 'number'; did you mean 'numbers'?"),
        ("/v1/exports", '{"dataset": "echo"}', "no dataset 'echo'"),
        ("/v1/jobs", "{}", "task"),
        ("/v1/jobs", '{"task": "ecoh"}', "no task 'ecoh'; did you mean 'echo'?"),
        ("/v1/jobs", '{"task": "echo", "param": {}}', "no field 'param'; did you mean 'params'?"),
        ("/v1/jobs", '{"task": "echo", "params": {"text": 1}}', "params.text must be text"),
    ],
)
def test_a_bad_body_is_a_problem_that_names_the_cause_and_makes_no_job(http, jobs, path, body, title):
    reply = http.post(path, data=body)
    assert (reply.status_code, reply.content_type, reply.json["status"]) == (422, "application/problem+json", 422)
    assert title in reply.json["title"]
    assert jobs.list() == []


def test_unknown_paths_and_methods_are_problems_too(http):
    assert http.get("/v1/nothing").json == {"title": "not found", "status": 404, "code": "not_found"}
    assert http.get("/v1/jobs/job_1").json["title"] == "no such job"
    assert http.put("/v1/jobs").headers["Allow"] == "GET, HEAD, POST"


def test_cancel_and_retry(http, jobs):
    first = http.post("/v1/jobs", json={"task": "sleep"})
    assert http.post(f"{first.location}/retry").status_code == 409
    assert http.get(f"{first.location}/file").status_code == 409
    canceled = http.delete(first.location)
    assert (canceled.status_code, canceled.json["cancel_requested"]) == (202, True)
    jobs.wait(first.json["id"])
    assert http.get(f"{first.location}/file").status_code == 404
    second, replay = (http.post(f"{first.location}/retry", headers={"Idempotency-Key": "r"}) for _ in range(2))
    assert (second.status_code, replay.status_code) == (202, 200)
    assert replay.location == second.location != first.location


def test_the_list_pages_by_cursor_and_new_jobs_do_not_shift_it(http, jobs):
    ids = [jobs.wait(jobs.submit("echo").id).id for _ in range(5)]
    jobs.wait(jobs.submit("fail").id)
    seen, link = [], "/v1/jobs?limit=2&status=succeeded"
    while link:
        page = http.get(link).json
        seen, link = seen + [job["id"] for job in page["jobs"]], page["next"]
        jobs.wait(jobs.submit("echo").id)
    assert seen == ids[::-1]
    for query in ("limit=0", "limit=201", "limit=x", "status=done", "cursor=x"):
        assert http.get(f"/v1/jobs?{query}").status_code == 422


def get_threaded(http, path, **headers):
    return http.get(path, headers=headers, multithread=True)


def test_a_long_poll_ends_with_the_job_or_its_time(http, jobs, manager):
    quick, slow = jobs.submit("sleep", {"seconds": 0.2}), jobs.submit("sleep")
    assert get_threaded(http, f"/v1/jobs/{quick.id}", Prefer="respond-async, Wait=999").json["status"] == "succeeded"
    waited = get_threaded(http, f"/v1/jobs/{slow.id}", Prefer="wait=0.05")
    assert (waited.headers["Preference-Applied"], waited.headers["Retry-After"]) == ("wait=0.05", "1")


def test_a_server_with_one_thread_never_waits(http, jobs):
    job = jobs.submit("sleep")
    assert "Preference-Applied" not in http.get(f"/v1/jobs/{job.id}", headers={"Prefer": "wait=30"}).headers
    assert http.get(f"/v1/jobs/{job.id}/events").text.count("data: ") == 1


def test_a_stream_sends_the_state_then_heartbeats_and_changes_from_elsewhere_and_ends(manager, monkeypatch):
    monkeypatch.setattr("exportjobs.web.routes.waiting.HEARTBEAT", 0.02)
    with manager(workers=0) as web:
        http, job = Client(create_app(web, auth=open_access)), web.submit("write")
        stream = get_threaded(http, f"/v1/jobs/{job.id}/events")
        chunks = stream.iter_encoded()
        assert (stream.mimetype, b'"status":"queued"' in next(chunks)) == ("text/event-stream", True)
        assert next(chunks).startswith(b":")
        with manager():
            *_, last = chunks
        event_id, data = re.fullmatch("id: (.*)\ndata: (.*)\n\n", last.decode()).groups()
        assert json.loads(data)["result"].startswith(f"/v1/jobs/{job.id}/file/")
        assert http.get(f"/v1/jobs/{job.id}/events", headers={"Last-Event-ID": event_id}).status_code == 204


def test_waiters_past_the_cap_get_the_state_at_once_and_a_closed_stream_frees_its_place(http, jobs, monkeypatch):
    monkeypatch.setattr("exportjobs.hosts.request_threads", lambda environ: 2)
    path = f"/v1/jobs/{jobs.submit('sleep').id}"
    with get_threaded(http, f"{path}/events"):
        assert "Preference-Applied" not in get_threaded(http, path, Prefer="wait=30").headers
    assert "Preference-Applied" in get_threaded(http, path, Prefer="wait=0.01").headers


def test_a_long_poll_keeps_only_the_latest_state_of_a_large_job(http, jobs, monkeypatch):
    monkeypatch.setattr("exportjobs.web.routes.waiting.HEARTBEAT", 0.002)
    path = f"/v1/jobs/{jobs.submit('write', {'text': 'x' * 500_000, 'seconds': 600}).id}"
    tracemalloc.start()
    try:
        assert "Preference-Applied" in get_threaded(http, path, Prefer="wait=0.5").headers
        assert tracemalloc.get_traced_memory()[1] < 20 << 20
    finally:
        tracemalloc.stop()
