"""A job's files reach a bucket, an SFTP server or a folder whole, once, and under names that no other job has."""

import contextlib
import gzip
import hashlib
import posixpath
import sqlite3
import zipfile
from datetime import UTC, datetime
from io import BytesIO
from urllib.parse import unquote
from zoneinfo import ZoneInfo

import paramiko
import pytest
from botocore.config import Config
from botocore.exceptions import ClientError
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from exportjobs import Bundle, ConfigError, InvalidRequest, SqlDataset
from exportjobs.cli import main
from exportjobs.deliveries import place
from exportjobs.deliveries import s3 as deliveries_s3
from exportjobs.deliveries.address import Address
from exportjobs.tasks.follow_up import FollowUpError
from exportjobs.tasks.submission import deliveries
from tests.support.processes import eventually, free_port
from tests.support.receivers import content_of, files_in, tried
from tests.support.sftp import make_key

SERVERS = pytest.mark.parametrize("receiver", ["s3", "sftp"], indirect=True)


@pytest.fixture
def shop(tmp_path):
    with contextlib.closing(sqlite3.connect(tmp_path / "shop.db")) as db, db:
        db.execute("create table orders (id integer primary key, note text, updated timestamp)")
        rows = ((number, content_of(50, number).hex()) for number in range(25_000))
        db.executemany("insert into orders values (?, ?, '2020-01-01 00:00:00')", rows)
    return f"sqlite:///{tmp_path}/shop.db"


def deliver(jobs, task="write", params=None, **options):
    job = jobs.submit(task, params, deliver_to="out", **options)
    assert (done := tried(jobs, job)).status == "delivered", done
    return jobs.get(job.id)


def test_any_tasks_file_arrives_with_its_manifest_and_nothing_else(service, receiver):
    jobs = service()
    jobs.destination("out", receiver.url + "{owner}/{region}/dt={date}/{job_id}/", **receiver.options)
    size, context = 17 << 20, {"region": "../eu", "timezone": "Pacific/Kiritimati"}
    job = deliver(jobs, params={"size": size}, owner="acme", context=context)
    folder = f"acme/%2E.%2Feu/dt={job.created_at.astimezone(ZoneInfo('Pacific/Kiritimati')).date()}/{job.id}"
    assert (files := receiver.files()).keys() == {f"{folder}/report.csv", f"{folder}/report.manifest.json"}
    assert files[f"{folder}/report.csv"] == content_of(size)
    assert [manifest["job_id"] for manifest in receiver.manifests().values()] == [job.id]
    assert [(each.to, each.status) for each in job.deliveries] == [("out", "delivered")]


def test_parts_keys_and_bundles_arrive_and_never_replace_another_jobs(service, receiver, shop):
    jobs = service()
    jobs.destination("out", receiver.url, **receiver.options)
    jobs.register(SqlDataset("orders", source=shop, table="orders", changed_by="updated", filename="orders"))
    jobs.register(Bundle("all", ["orders"], filename="all"))
    request = {"part_mb": 1, "compression": "gzip", "with_keys": True}
    first, second = deliver(jobs, "orders", request), deliver(jobs, "orders", request | {"columns": ["note", "id"]})
    bundle = deliver(jobs, "all", {"rows": 5})
    files, manifests = receiver.files(), receiver.manifests()
    assert {path: manifest["job_id"] for path, manifest in manifests.items()} == {
        "orders.manifest.json": first.id,
        f"orders_{second.id}.manifest.json": second.id,
        "all.manifest.json": bundle.id,
    }
    manifest = manifests[f"orders_{second.id}.manifest.json"]
    assert manifest["next_since"] == second.next_since
    assert manifest["files"][1]["name"] == f"orders_{second.id}-00002.csv.gz"
    assert manifest["files"][0]["types"] == {"note": "text", "id": "integer"}
    assert sum(entry["rows"] for entry in manifest["files"]) == manifest["keys"]["rows"] == 25_000
    assert gzip.decompress(files["orders-00001.csv.gz"]).startswith(b"id,note")
    assert "orders.csv" in zipfile.ZipFile(BytesIO(files["all.zip"])).namelist()


def test_repeating_a_delivery_is_harmless_and_puts_back_what_is_missing(service, receiver):
    jobs = service()
    jobs.destination("out", receiver.url, **receiver.options)
    done = [deliver(jobs, params={"seed": seed}) for seed in (0, 1, 0)]
    before = receiver.files()
    assert len(before) == 6
    for job in done:
        jobs.retry_follow_ups(job.id, name="out")
        assert tried(jobs, job, 2).status == "delivered"
    assert receiver.files() == before


def test_jobs_that_race_for_one_name_each_keep_their_file(service, receiver):
    jobs = service(workers=4)
    jobs.destination("out", receiver.url, **receiver.options)
    racing = [jobs.submit("write", {"seed": seed}, deliver_to="out") for seed in range(6)]
    assert {tried(jobs, job).status for job in racing} == {"delivered"}
    delivered = {each["job_id"]: each["files"][0]["sha256"] for each in receiver.manifests().values()}
    assert delivered == {job.id: hashlib.sha256(content_of(100, n)).hexdigest() for n, job in enumerate(racing)}


@pytest.mark.parametrize("size", [10, 9 << 20])
def test_a_place_itself_refuses_a_name_that_was_taken_after_it_looked(receiver, size):
    def item(seed):
        content = content_of(size, seed)
        blocks = lambda step: (content[start : start + step] for start in range(0, size, step))  # noqa: E731
        return place.Item("a.bin", size, hashlib.sha256(content).hexdigest(), blocks)

    address = Address(receiver.url)
    with address.place(address.root, receiver.options) as opened:
        assert [opened.put(item(seed), [".draft"]) for seed in (1, 2)] == [True, False]
        assert [opened.find(item(seed)) for seed in (1, 2)] == [place.Found.SAME, place.Found.OTHER]
    assert receiver.files() == {"a.bin": content_of(size, 1)}


@SERVERS
def test_a_receiver_that_goes_away_midway_shows_no_half_file_and_loses_nothing(service, receiver, monkeypatch):
    no_retries = deliveries_s3._CONFIG.merge(Config(retries={"total_max_attempts": 1}))
    monkeypatch.setattr(deliveries_s3, "_CONFIG", no_retries)
    jobs, sent = service(), []
    jobs.destination("out", receiver.url, **receiver.options)
    opened = jobs.files.open

    @contextlib.contextmanager
    def cut_after_a_while(stored):
        class Source:
            def read(self, size):
                sent.append(size)
                if sum(sent) > 10 << 20 >= sum(sent[:-1]):
                    receiver.relay.stop()
                return file.read(size)

        with opened(stored) as file:
            yield Source()

    monkeypatch.setattr(jobs.files, "open", cut_after_a_while)
    job = jobs.submit("write", {"size": 20 << 20}, deliver_to="out")
    assert (tried(jobs, job).status, jobs.get(job.id).deliveries[0].error) == ("pending", place.UNREACHABLE)
    assert all(posixpath.basename(path).startswith(".") for path in receiver.files())
    receiver.relay.start()
    jobs.retry_follow_ups(job.id)
    assert tried(jobs, job, 2).status == "delivered"
    assert receiver.files().keys() == {"report.csv", "report.manifest.json"} and receiver.manifests()
    assert jobs.get(job.id).attempt == 1


@SERVERS
def test_a_receiver_that_hangs_holds_up_no_other_customer(service, receiver, tmp_path):
    jobs = service()
    jobs.destination("slow", receiver.url, **receiver.options)
    jobs.destination("out", lambda ctx: f"file://{tmp_path}/{ctx.owner}/")
    receiver.relay.flowing.clear()
    held = [jobs.submit("write", owner="slow", deliver_to="slow") for _ in range(9)]
    eventually(lambda: receiver.relay.accepted >= 8)
    deliver(jobs, owner="acme")
    assert (tmp_path / "acme/report.csv").exists()
    assert {jobs.get(job.id).deliveries[0].status for job in held} == {"pending"}
    receiver.relay.flowing.set()
    assert all(tried(jobs, job) for job in held)


def test_a_stored_file_that_was_damaged_is_not_delivered(service, receiver, tmp_path):
    jobs = service()
    jobs.destination("out", receiver.url, **receiver.options)
    job = jobs.wait(jobs.submit("write").id)
    with jobs.open(job.id) as file, open(file.name, "r+b") as damaged:
        damaged.write(b"x")
    jobs.add_follow_up(job.id, *deliveries("out", jobs.registry.handlers))
    assert "SHA-256" in tried(jobs, job).error
    assert receiver.files() == {}


def test_sftp_says_why_it_waits(service, sftp, tmp_path):
    (stranger := tmp_path / "stranger").write_text(f"[127.0.0.1]:{sftp.port} {make_key(tmp_path / 'key', 'secret')}\n")
    (tmp_path / "empty").touch()
    faults = {
        "is not in known_hosts": {"known_hosts": tmp_path / "empty"},
        "is not the one in known_hosts": {"known_hosts": stranger},
        "known_hosts cannot be read": {"known_hosts": tmp_path / "missing"},
        "refuses the service's credentials": {"key_file": tmp_path / "key", "passphrase": "secret"},
        "passphrase is wrong": {"key_file": tmp_path / "key", "passphrase": "wrong"},
        "does not let the service write": {"url": f"sftp://{sftp.user}@127.0.0.1:{sftp.port}/etc/exportjobs/"},
        "cannot be reached": {"url": sftp.url("", free_port())},
    }
    jobs = service()
    for words, options in faults.items():
        jobs.destination(words, **{"url": sftp.url("refused/"), **sftp.options, **options})
        waiting = tried(jobs, jobs.submit("write", deliver_to=words))
        assert waiting.status == "pending" and words in waiting.error and "127.0.0.1" not in waiting.error
    assert not (sftp.home / "refused").exists()


@pytest.mark.parametrize(
    ("text", "is_known"),
    [
        ("@cert-authority *.example {other}\n|1|broken {other}\n{host} {key}", True),
        ("{host} {other}\n{host} {key}", True),
        ("\ufeffother,{host}  {key} a comment\r\n", True),
        ("[127.0.0.?]:* {key}", True),
        ("{hashed} {key}", True),
        ("*,!{host} {key}", False),
        ("127.0.0.1 {key}\n#,{host} {key}\n@cert-authority {host} {key}", False),
        ("{host} {key}\n@revoked * {key}", False),
    ],
)
def test_known_hosts_is_read_as_ssh_reads_it(sftp, tmp_path, text, is_known):
    host, other = f"[127.0.0.1]:{sftp.port}", make_key(tmp_path / "other")
    (path := tmp_path / "hosts").write_text(
        text.format(host=host, hashed=paramiko.HostKeys.hash_host(host), key=sftp.host_key, other=other)
    )
    expected = contextlib.nullcontext() if is_known else pytest.raises(FollowUpError, match="not in known_hosts")
    with expected, Address(sftp.url("")).place("/~/", sftp.options | {"known_hosts": path}):
        pass


@pytest.mark.parametrize("kind", ["rsa", "ecdsa"])
def test_it_is_enough_to_know_one_of_a_servers_host_keys(sftp, tmp_path, kind):
    (path := tmp_path / "hosts").write_text(f"[127.0.0.1]:{sftp.port} {sftp.other_host_keys[kind]}")
    with Address(sftp.url("")).place("/~/", sftp.options | {"known_hosts": path}) as opened:
        opened.check()


def test_a_full_sftp_server_keeps_nothing_and_gets_the_file_later(service, sftp):
    jobs = service()
    jobs.destination("out", sftp.url("full/"), **sftp.options)
    sftp.limit_files(1 << 20)
    try:
        job = jobs.submit("write", {"size": 2 << 20}, deliver_to="out")
        assert "may be full" in tried(jobs, job).error
    finally:
        sftp.limit_files()
    assert files_in(sftp.home / "full")() == {}
    jobs.retry_follow_ups(job.id)
    assert tried(jobs, job, 2).status == "delivered"
    assert (sftp.home / "full/report.csv").read_bytes() == content_of(2 << 20)


def test_a_buckets_own_endpoint_and_keys_stay_out_of_the_store(service, s3, bucket, tmp_path, monkeypatch):
    for name in ("AWS_ENDPOINT_URL", "AWS_ENDPOINT_URL_S3"):
        monkeypatch.setenv(name, f"http://127.0.0.1:{free_port()}")
    keys = {"aws_access_key_id": "dummy", "aws_secret_access_key": "dummy-secret"}
    own = {"acme": keys | {"endpoint_url": f"http://127.0.0.1:{s3.port}"}, "nobody": None}
    jobs = service()
    jobs.destination("out", f"s3://{bucket}/{{owner}}", credentials=lambda ctx: own[ctx.owner])
    deliver(jobs, owner="acme")
    assert s3.objects(bucket) == ["acme/report.csv", "acme/report.manifest.json"]
    assert (
        "credentials returned nothing"
        in tried(jobs, jobs.submit("write", owner="nobody", deliver_to="out")).error_detail
    )
    jobs.shutdown(0)
    assert not any(b"dummy-secret" in content for content in files_in(tmp_path)().values())


@pytest.mark.parametrize("size", [10, 9 << 20])
def test_a_bucket_with_object_lock_gets_the_checksums_that_it_asks_for(service, s3, bucket, monkeypatch, size):
    def refuse(params, **_):  # This stands for S3's own rule, which moto lacks.
        if "ContentMD5" not in params:
            reply = {"Error": {"Code": "InvalidRequest"}, "ResponseMetadata": {"HTTPStatusCode": 400}}
            raise ClientError(reply, "PutObject")

    def connect(credentials, connect=deliveries_s3._connect):
        client = connect(credentials)
        for operation in ("PutObject", "UploadPart"):
            client.meta.events.register(f"provide-client-params.s3.{operation}", refuse)
        return client

    monkeypatch.setattr(deliveries_s3, "_connect", connect)
    jobs = service()
    jobs.destination("out", f"s3://{bucket}/")
    deliver(jobs, params={"size": size})
    assert s3.client.get_object(Bucket=bucket, Key="report.csv")["Body"].read() == content_of(size)


def test_a_role_is_assumed(service, s3, bucket):
    if "minio" in str(s3.popen.args[0]):
        pytest.skip("MinIO has no roles of this kind")
    jobs, role = service(), {"role_arn": "arn:aws:iam::123456789012:role/exports", "external_id": "acme-7"}
    jobs.destination("out", f"s3://{bucket}/", credentials=role)
    deliver(jobs)
    assert len(s3.objects(bucket)) == 2


def test_a_job_with_no_file_owes_no_delivery_and_only_known_names_are_taken(service, tmp_path):
    jobs = service()
    jobs.destination("out", f"file://{tmp_path}/drop/{{tenant}}/")
    assert jobs.wait(jobs.submit("write", {"name": ""}, deliver_to="out").id).deliveries == ()
    assert "no value 'tenant'" in tried(jobs, jobs.submit("write", deliver_to="out")).error_detail
    with pytest.raises(InvalidRequest, match="did you mean 'out'"):
        jobs.submit("write", deliver_to="outt")


@pytest.mark.parametrize(
    ("url", "options", "words"),
    [
        ("/srv/drop", {}, "must look like"),
        ("ftp://user:hunter2@host/", {}, "must look like"),
        ("file://srv/drop/", {}, "three slashes"),
        ("s3://bucket/orders.csv", {}, "end it with a slash"),
        ("s3://{owner}/orders/", {}, "only the URL's path"),
        ("s3://key:hunter2@bucket/", {}, "go in credentials"),
        ("s3://bucket/{owner!r}/", {}, "a placeholder is a name"),
        ("s3://bucket/{date/", {}, "path is wrong"),
        ("s3://bucket/", {"credential": {}}, "did you mean 'credentials'"),
        ("s3://bucket/", {"credentials": {"access_key_id": "a"}}, "did you mean 'aws_access_key_id'"),
        ("s3://bucket/", {"credentials": {"aws_access_key_id": "a"}}, "needs aws_secret_access_key"),
        ("s3://bucket/", {"credentials": {"external_id": "a"}}, "needs role_arn"),
        ("s3://bucket/", {"credentials": {"aws_session_token": "hunter2\n2"}}, "one line"),
        ("s3://bucket/", {"credentials": {"endpoint_url": "minio:9000"}}, "must look like https"),
        ("sftp://user:1#hunter2@host/", {}, "must look like"),
        ("sftp://host/", {"password": 1234}, "in quotes"),
        ("sftp://host/", {"password": ""}, "not be empty"),
        ("mailto:{owner}@example.com", {"attach": True}, "no placeholder"),
        ("s3://bucket/", {"credentials": {"role_arn": None}}, "not empty"),
        ("sftp://user:hunter2@host:port/", {}, "must look like"),
        ("sftp://host/in/", {"keyfile": lambda ctx: "key"}, "did you mean 'key_file'"),
        ("mailto:a@example.com?cc=b@example.com", {"attach": True}, "must look like"),
        ("mailto:a@example.com", {}, "public_url"),
    ],
)
def test_a_wrong_destination_is_refused_at_once(service, url, options, words):
    with pytest.raises(ConfigError, match=f"^destination 'out': .*{words}") as caught:
        service(workers=0).destination("out", url, **options)
    assert "hunter2" not in str(caught.value)


@given(st.lists(st.text(st.sampled_from("./\\~%2E \0\n{}é=") | st.characters(codec="utf-8"), min_size=1), min_size=2))
def test_no_value_leaves_its_folder_or_meets_another(values):
    address = Address("sftp://host/{a}/{b}/")
    path = address.filled(datetime.now(UTC), {"a": values[0], "b": values[1]})
    _, a, b, _ = path.split("/")
    assert posixpath.normpath(path) + "/" == path and not path.startswith("/~") and path.isprintable()
    assert [unquote(a), unquote(b)] == values[:2]


def test_the_toml_file_names_destinations_and_check_tries_each(tmp_path, sftp, s3, bucket, shop):
    for name, path in sftp.options.items():
        (tmp_path / name).write_bytes(path.read_bytes())
    (config := tmp_path / "jobs.toml").write_text(f"""
        [destinations.bank]
        url = "{sftp.url("checked/{date}/")}"
        key_file = "key_file"
        known_hosts = "known_hosts"
        [destinations.acme]
        url = "s3://{bucket}/dt={{date}}/"
        credentials = {{ aws_access_key_id = "${{AWS_ACCESS_KEY_ID}}", aws_secret_access_key = "dummy-secret" }}
        [destinations.typo]
        url = "s3://bucket-that-is-missing/"
        [destinations.drop]
        url = "file://{tmp_path}/drop/"
        [destinations.finance]
        url = "mailto:finance@example.com"
        attach = true
    """)
    result = CliRunner().invoke(main, ["check", "--config", str(config)])
    lines = dict(line.split(": ", 1) for line in result.output.splitlines())
    assert [lines[f"destination {name}"] for name in ("bank", "acme", "drop")] == ["ok"] * 3
    assert lines["destination typo"].startswith("FAULT: the destination's bucket does not exist")
    assert lines["destination finance"].startswith("FAULT") and result.exit_code == 1
    assert not (s3.objects(bucket) or s3.unfinished(bucket) or files_in(sftp.home / "checked")())
