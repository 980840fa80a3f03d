"""`exportjobs export -o s3://…` and `-o sftp://…`."""

import contextlib
import json
import sqlite3

import pytest
from click.testing import CliRunner
from msgspec.structs import replace

from exportjobs.cli import deliver, local, main
from exportjobs.deliveries import parcel
from exportjobs.tasks.follow_up import FollowUpError


@pytest.fixture
def export(tmp_path, receiver, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "jobs.toml").write_text(
        '[datasets.orders]\nsource = "sqlite:///shop.db"\ntable = "orders"\nchanged_by = "updated"\nfilename = "orders"'
    )
    with contextlib.closing(sqlite3.connect("shop.db")) as db:
        db.execute("create table orders (id integer primary key, updated timestamp)")

        def run(output, *options, insert=None):
            with db:
                db.execute("insert into orders select ?1, datetime('now') where ?1", [insert])
            keys = [f"--{name.replace('_', '-')}={path}" for name, path in receiver.options.items()]
            words = ["export", "--config", "jobs.toml", "-o", receiver.url + output, *keys, *options]
            return CliRunner().invoke(main, words)

        yield run


def test_the_name_decides_the_format_and_is_never_replaced(export, receiver):
    result = export("a/b.jsonl", "--columns", "id", "--with-keys", insert=1)
    assert result.exit_code == 0 and "/a/b.jsonl (1 row" in result.output and "@" not in result.output
    files = receiver.files()
    assert files.keys() == {"a/b.jsonl", "a/b.keys.jsonl", "a/b.manifest.json"} and receiver.manifests()
    assert files["a/b.jsonl"] == b'{"id":1}\n'
    for name in ("a/b.jsonl", "a/b.csv"):
        again = export(name, insert=None)
        assert again.exit_code == 2 and "never replaced" in again.output
    assert receiver.files() == files


def test_the_cursor_moves_only_after_delivery(export, receiver, tmp_path, monkeypatch):
    first = json.loads(export("dt={date}/", "--incremental=cursor", "--json", insert=1).output)
    assert first["path"].endswith(f"/dt={first['created_at'][:10]}/orders.csv")
    cursor = (tmp_path / "cursor").read_text()

    def away(*_):
        raise FollowUpError("the destination cannot be reached")

    with monkeypatch.context() as patch:
        patch.setattr(parcel, "put_all", away)
        failed = export("dt={date}/", "--incremental=cursor", insert=2)
    assert failed.exit_code == 1 and "cannot be reached" in failed.output
    assert (tmp_path / "cursor").read_text() == cursor
    assert export("dt={date}/", "--incremental=cursor", "--part-mb=1").exit_code == 0
    _, second = sorted(receiver.manifests().values(), key=lambda manifest: manifest["job_id"])
    assert (second["since"], second["next_since"]) == (cursor.strip(), (tmp_path / "cursor").read_text().strip())
    assert any(b"\n2," in text for path, text in receiver.files().items() if path.endswith("-00001.csv"))


@pytest.mark.parametrize("receiver", ["sftp"], indirect=True)
def test_a_fault_of_the_destination_is_found_before_the_export_runs(export, tmp_path):
    (tmp_path / "empty").touch()
    result = export("", "--known-hosts=empty", "--json")
    assert result.exit_code == 1 and "SHA256:" in result.output and "job_" not in result.output
    assert "did you mean 'date'" in export("{dat}/").output


@pytest.mark.parametrize("receiver", ["s3", "sftp"], indirect=True)
def test_the_timeout_holds_when_the_receiver_says_nothing(export, receiver, monkeypatch):
    monkeypatch.setattr(deliver, "_CLEAN_UP_WAIT", 0)
    receiver.relay.flowing.clear()
    assert "did not finish in time" in export("", "--timeout=0.1").output


@pytest.mark.parametrize("receiver", ["file"], indirect=True)
def test_a_name_from_the_service_cannot_leave_the_folder(export, receiver, monkeypatch):
    def with_another_name(run, *arguments, real=local.LocalRun.export):
        path = real(run, *arguments)
        run.job = replace(run.job, file=replace(run.job.file, name="../orders.csv"))
        return path

    monkeypatch.setattr(local.LocalRun, "export", with_another_name)
    assert export("in/").exit_code == 0
    assert receiver.files().keys() == {"in/orders.csv", "in/orders.manifest.json"}
