"""`exportjobs export` against a service that misbehaves."""

import json
import os
import pty
import signal
import subprocess
import sys
import termios
import time
from contextlib import suppress
from pathlib import Path

import pytest
from click.testing import CliRunner

from exportjobs.cli import main
from exportjobs.client import pace, transport
from tests.support.processes import Process
from tests.support.unruly import CONTENT, Unruly, accept_then, answer, cut_after, drop, hang, html_502, problem

POLL = Path(__file__).parents[2] / "scripts" / "poll.py"
WARNING = {"code": "formulas_escaped", "count": 3, "detail": "cells got an apostrophe"}


@pytest.fixture(autouse=True)
def unruly(tmp_path, monkeypatch):
    (tmp_path / "here").mkdir()
    monkeypatch.chdir(tmp_path / "here")
    monkeypatch.setattr(pace, "FIRST_PAUSE", 0.001)
    with Unruly() as server:
        monkeypatch.setenv("EXPORTJOBS_URL", server.url)
        monkeypatch.setenv("EXPORTJOBS_TOKEN", "s3cret")
        yield server


def run(*words):
    return CliRunner().invoke(main, ["export", *words], catch_exceptions=False)


def start(*words):
    return Process([sys.executable, "-m", "exportjobs", "export", *words], "../log")


@pytest.fixture
def leave_open(unruly, monkeypatch):
    """Run the command into an outage, which leaves its job's outcome open."""
    monkeypatch.setattr(transport, "OUTAGE_TIMEOUT", 0)

    def leave_open(*words):
        unruly.once["poll"] += [drop] * transport.TRIES
        assert run(*words).exit_code == 1

    return leave_open


def test_it_saves_under_the_services_name_and_leaves_nothing_else(unruly):
    result = run()
    assert (result.exit_code, result.stderr) == (0, "")
    assert result.stdout == f"Saved {Path.cwd()}/orders.csv (1,234 rows, 700,000 bytes, SHA-256 verified)\n"
    assert os.listdir() == ["orders.csv"]
    assert unruly.seen["submit"][0].json == {}


def test_every_option_reaches_the_request(unruly):
    words = "orders -o o.tsv.gz -p since=2026-01-01 --rows 5 --columns id,total --columns note --where total>=1.10"
    run(*words.split(), "--bom", "--no-escape-formulas", "--truncate", "--timezone=UTC", "--webhook-url", unruly.url)
    assert unruly.seen["submit"][0].json == {
        "dataset": "orders",
        "format": "csv",
        "compression": "gzip",
        "rows": 5,
        "params": {"since": "2026-01-01"},
        "columns": ["id", "total", "note"],
        "where": {"total": {"gte": "1.10"}},
        "options": {"delimiter": "\t", "bom": True, "escape_formulas": False, "truncate": True, "timezone": "UTC"},
        "webhook_url": unruly.url,
    }


def test_json_goes_to_standard_output_without_the_link_and_warnings_to_standard_error(unruly):
    unruly.fields["warnings"] = [WARNING]
    result = run("-o", "o.csv", "--json")
    report = json.loads(result.stdout)
    assert (report["status"], report["warnings"], report["path"]) == ("succeeded", [WARNING], f"{Path.cwd()}/o.csv")
    assert "signed" not in result.stdout
    assert result.stderr == "Warning: o.csv: cells got an apostrophe (formulas_escaped, count 3)\n"


@pytest.mark.parametrize(
    ("kind", "fault", "exit_code", "error_code"),
    [
        ("poll", {"status": "failed", "error": "no\ngood\x1b[2J", "error_code": "job_error"}, 3, "job_error"),
        ("poll", {"status": "canceled"}, 4, "canceled"),
        ("poll", problem(404, "not_found"), 1, "not_found"),
        ("submit", problem(422, "invalid_request"), 2, "invalid_request"),
        ("submit", problem(401, "unauthorized"), 2, "unauthorized"),
        ("file", problem(410, "file_gone"), 1, "file_gone"),
        ("file", answer(200, CONTENT[::-1]), 1, "corrupt_file"),
    ],
)
def test_each_final_outcome_has_its_exit_code_and_the_next_run_starts_afresh(
    unruly, kind, fault, exit_code, error_code
):
    unruly.always[kind] = fault if callable(fault) else answer(200, unruly.describe("job_1", **fault))
    result = run("--json")
    assert (result.exit_code, json.loads(result.stdout)["error_code"]) == (exit_code, error_code)
    assert result.stderr.startswith("Error: ")
    assert result.stderr.removesuffix("\n").isprintable()
    assert not os.listdir()
    unruly.always.clear()
    assert run().exit_code == run().exit_code == 0
    assert len({request.headers["Idempotency-Key"] for request in unruly.seen["submit"]}) == 3


def test_a_missing_key_is_told_where_to_go(unruly):
    unruly.always["submit"] = problem(401, "unauthorized")
    assert "EXPORTJOBS_TOKEN" in run("--token", "").stderr
    assert "EXPORTJOBS_TOKEN" not in run("--token", "wrong").stderr


@pytest.mark.parametrize(
    "words", ["-o no/o.csv", "-o -", "-o o.xls", "-p since", "--where total", "--timeout 0", "--timeout nan", "--url x"]
)
def test_misuse_exits_2_before_any_job_is_made(unruly, words):
    assert run(*words.split()).exit_code == 2
    assert not unruly.seen["submit"]
    assert not os.listdir()


def test_a_log_behind_standard_output_is_not_replaced():
    Path("../log").write_text("kept\n")
    with start("-o", "/dev/stdout") as command:
        assert command.popen.wait() == 2
    assert command.output.startswith("kept\nError: cannot save to /dev/stdout")


def test_a_timeout_leaves_the_job_running_for_the_next_run(unruly):
    unruly.once["poll"].append(hang)
    result = run("--timeout", "2")
    assert (result.exit_code, result.stderr) == (5, "Error: timed out; run the same command again to pick up job_1\n")
    assert json.loads(run("--json").stdout)["id"] == "job_1"
    assert not unruly.seen["cancel"]


@pytest.mark.parametrize("signum", [signal.SIGKILL, signal.SIGTERM])
def test_killed_after_its_post_it_picks_up_the_same_job_through_a_502(unruly, signum):
    unruly.once["submit"] += [accept_then(hang), html_502]
    with start("-o", "o.csv") as first:
        first.until(lambda: unruly.jobs)
        assert "another run is saving" in run("-o", "o.csv").stderr
        first.stop(signum)
    assert "s3cret" not in Path(".o.csv.key").read_text()
    assert run("-o", "o.csv").exit_code == 0
    assert (len(unruly.jobs), len(unruly.seen["submit"]), os.listdir()) == (1, 3, ["o.csv"])


def test_killed_in_its_download_it_fetches_only_the_rest(unruly):
    unruly.once["file"] += [cut_after(300_000), hang]
    with start() as first:
        first.until(lambda: len(unruly.seen["file"]) == 2)
    assert not Path("orders.csv").exists()
    assert run().exit_code == 0
    assert (len(unruly.jobs), unruly.seen["file"][-1].headers["Range"]) == (1, "bytes=300000-")
    assert {path.name: path.read_bytes() for path in Path().iterdir()} == {"orders.csv": CONTENT}


@pytest.mark.parametrize(("minutes", "jobs"), [(59, 1), (61, 2), (-61, 2)])
def test_a_job_is_picked_up_only_within_an_hour_of_its_first_run(unruly, leave_open, minutes, jobs):
    leave_open("-o", "o.csv")
    os.utime(".o.csv.key", (then := time.time() - minutes * 60, then))
    leave_open("-o", "o.csv")
    assert len(unruly.jobs) == jobs
    assert (os.stat(".o.csv.key").st_mtime == pytest.approx(then, abs=1)) == (jobs == 1)


@pytest.mark.parametrize("change", ["--token other", "--rows 5", "--url {url}/other"])
def test_another_caller_request_or_service_does_not_pick_it_up(unruly, leave_open, change):
    leave_open("-o", "o.csv")
    assert run("-o", "o.csv", *change.format(url=unruly.url).split()).exit_code == 0
    assert len(unruly.jobs) == 2


@pytest.mark.parametrize(("kind", "fault"), [("poll", hang), ("submit", accept_then(hang))])
def test_ctrl_c_cancels_the_job_even_before_its_id_is_known(unruly, kind, fault):
    unruly.once[kind].append(fault)
    with start() as command:
        command.until(lambda: unruly.jobs and unruly.seen[kind] and not unruly.once[kind])
        assert command.stop(signal.SIGINT) == 130
    assert command.output == "Error: interrupted; canceled job_1\n"
    assert [request.path for request in unruly.seen["cancel"]] == ["/v1/jobs/job_1"]
    assert not os.listdir()


def test_ctrl_c_says_so_when_the_cancel_does_not_get_through(unruly):
    unruly.always |= {"poll": hang, "cancel": answer(405)}
    with start() as command:
        command.until(lambda: unruly.seen["poll"])
        assert command.stop(signal.SIGINT) == 130
    assert "was not canceled" in command.output


def test_the_script_shows_progress_and_retries_on_a_terminal(unruly):
    unruly.once["poll"] += [answer(200, unruly.describe("job_1", status="running", rows_done=4000)), html_502]
    ours, theirs = pty.openpty()
    termios.tcsetwinsize(theirs, (24, 100))
    with subprocess.Popen([sys.executable, POLL], stdout=subprocess.DEVNULL, stderr=theirs) as script:
        os.close(theirs)
        shown = b""
        with open(ours, "rb", buffering=0) as terminal, suppress(OSError):  # how Linux ends a terminal's output
            while chunk := terminal.read(4096):
                shown += chunk
    assert script.returncode == 0
    for words in ["orders running:  40%", "4,000 rows", "502 Bad Gateway; trying again", "downloading: 100%"]:
        assert words in shown.decode()


def test_it_loads_nothing_of_the_server():
    command = [sys.executable, "-X", "importtime", "-m", "exportjobs", "export"]
    lines = subprocess.run(command, capture_output=True, text=True, check=True).stderr.splitlines()
    loaded = {line.rpartition("|")[2].strip() for line in lines}
    loaded -= {"exportjobs.exports", "exportjobs.exports.formats"}  # These two only list names, such as the formats'.
    ours = {name.split(".")[1] for name in loaded if name.startswith("exportjobs.")}
    assert ours == {"backoff", "cli", "client", "disk", "errors", "job", "manifest", "versions"}
    assert not loaded & {"werkzeug", "polars", "sqlite3", "gunicorn", "tqdm"}
