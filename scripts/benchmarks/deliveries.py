"""Delivering a large file, beside boto3's own upload and OpenSSH's own client."""

import multiprocessing
import os
import re
import shutil
import subprocess
import sys
import time
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from unittest import mock

from exportjobs import Manager
from tests.support.processes import eventually, program
from tests.support.s3 import aws_variables
from tests.support.service import Service
from tests.support.sftp import Sftp

MOST_MEGABYTES = 200

_started = {}  # In the process that delivers, this holds the manager and its job.


def deliveries(bench):
    size = 20_000_000 if bench.smoke else 1_000_000_000
    bench.title(f"Delivering a file of {size / 1e6:,.0f} MB")
    with (
        Service([sys.executable, "-m", "scripts.benchmarks.apps.sink", "{port}"], bench.folder) as sink,
        mock.patch.dict(os.environ, aws_variables(sink.port)),
        Sftp() as sftp,
    ):
        cases = [
            ("S3", "s3://bucket/", {}, "upload_file", _with_boto3, 1.2),
            ("SFTP", sftp.url("ours/"), sftp.options, "OpenSSH's sftp", partial(_with_openssh, sftp), 1.5),
        ]
        for label, url, options, name, peer, most in cases:
            with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
                path = process.submit(_start, bench.folder / label, url, options, size).result()

                def deliver(process=process):
                    shutil.rmtree(sftp.home / "ours", ignore_errors=True)
                    return process.submit(_deliver_again).result()

                ours, theirs = bench.medians(deliver, partial(peer, path), patience=20)
                bench.compare(f"to {label}", ours, name, theirs, 1 / most)
                bench.bound(f"peak memory, to {label}", process.submit(_finish).result(), "MB", MOST_MEGABYTES)
            shutil.rmtree(bench.folder / label)


def _start(folder, url, options, size):
    """Make the job, and deliver it once. Return the path of its file."""
    jobs = Manager(store=f"sqlite:///{folder}/jobs.db", results=folder / "results", shutdown_deadline=0)
    jobs.destination("out", url, **options)

    @jobs.task
    def noise(ctx):
        with ctx.output("noise.bin") as file:
            file.writelines([os.urandom(100_000)] * (size // 100_000))

    jobs.start()
    _started.update(jobs=jobs, id=jobs.submit(noise, deliver_to="out").id)
    _wait(1)
    with jobs.open(_started["id"]) as file:
        return file.name


def _deliver_again():
    jobs, began = _started["jobs"], time.perf_counter()
    attempts = jobs.get(_started["id"]).deliveries[0].attempts
    jobs.retry_follow_ups(_started["id"], name="out")
    _wait(attempts + 1)
    return time.perf_counter() - began


def _wait(attempts):
    def is_delivered():
        [delivery] = _started["jobs"].record(_started["id"]).all_follow_ups
        assert not delivery.error, delivery
        return (delivery.status, delivery.attempts) == ("delivered", attempts)

    eventually(is_delivered, 600, every=0.02)


def _finish():
    _started["jobs"].shutdown()
    return int(re.search(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())[1]) * 1024 / 1e6


def _with_boto3(path):
    import boto3

    client = boto3.Session().client("s3")
    began = time.perf_counter()
    client.upload_file(path, "bucket", "peer.bin")
    return time.perf_counter() - began


def _with_openssh(server, path):
    options = ["-F", "none", "-i", server.options["key_file"], f"-oUserKnownHostsFile={server.options['known_hosts']}"]
    command = [program("sftp"), "-q", "-b-", *options, f"-P{server.port}", f"{server.user}@127.0.0.1"]
    began = time.perf_counter()
    subprocess.run(command, input=f"put {path} peer.bin\n", text=True, check=True, stdout=subprocess.DEVNULL)
    seconds = time.perf_counter() - began
    assert (server.home / "peer.bin").stat().st_size == os.path.getsize(path)
    (server.home / "peer.bin").unlink()
    return seconds
