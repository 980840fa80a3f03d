"""An S3 server of our own, on a free loopback port: moto's, or MinIO if TEST_MINIO and TEST_MC name its programs."""

import contextlib
import itertools
import json
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import boto3
import pytest

from tests.support.processes import Process, free_port, listening

ADMIN = "administrator"
needs_regions = pytest.mark.skipif("TEST_MINIO" in os.environ, reason="MinIO has one region for all its buckets")


def aws_variables(port):
    """With these, boto3 talks to that loopback port alone, and looks nowhere else for credentials."""
    return {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy-secret",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }


def documented_policy(prefix):
    """The permissions that the docs ask for, on every test bucket and on its keys under `prefix`."""
    text = (Path(__file__).parents[2] / "docs/deployment.md").read_text()
    resources = {"The bucket": "bucket*", "The keys under the prefix": f"bucket*/{prefix}*"}
    statements = []
    for row, resource in resources.items():
        actions = re.findall(r"s3:\w+", re.search(rf"(?m)^\| {row} \|.*", text)[0])
        statements.append({"Effect": "Allow", "Action": actions, "Resource": [f"arn:aws:s3:::{resource}"]})
    return {"Version": "2012-10-17", "Statement": statements}


class S3(Process):
    """moto keeps its objects in memory, so an outage is staged with a `Relay` in front of it.

    `client` may do anything. On MinIO, the user of `aws_variables` has only the documented policy.
    """

    def __init__(self, folder, prefix=""):
        self.port, self._folder = free_port(), folder
        self._numbers = itertools.count(1)
        variables = aws_variables(self.port)
        if minio := os.environ.get("TEST_MINIO"):
            command = [
                minio,
                "server",
                folder / "data",
                "--address",
                f"127.0.0.1:{self.port}",
                "--certs-dir",
                folder / "certs",
            ]
            variables |= {
                "MINIO_ROOT_USER": ADMIN,
                "MINIO_ROOT_PASSWORD": ADMIN,
                "MINIO_BROWSER": "off",
                "MINIO_UPDATE": "off",
            }
        else:
            command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", self.port]
        super().__init__(command, folder / "s3.log", env=os.environ | variables)
        with mock.patch.dict(os.environ, variables):
            self.client = boto3.Session(ADMIN, ADMIN).client("s3")
        try:
            self.until(lambda: listening(self.port))
            if minio:
                self.until(lambda: "API: http" in self.output)
                keys = variables["AWS_ACCESS_KEY_ID"], variables["AWS_SECRET_ACCESS_KEY"]
                self.add_user(*keys, documented_policy(prefix))
        except BaseException:
            self.kill()
            raise

    def add_user(self, name, secret, policy):
        (path := self._folder / "policy.json").write_text(json.dumps(policy))
        self.mc("admin", "user", "add", "s3", name, secret)
        self.mc("admin", "policy", "create", "s3", name, path)
        self.mc("admin", "policy", "attach", "s3", name, "--user", name)

    def mc(self, *words):
        """Run MinIO's client as the admin. It knows the server as `s3`."""
        variables = {"MC_HOST_s3": f"http://{ADMIN}:{ADMIN}@127.0.0.1:{self.port}", "HOME": str(self._folder)}
        subprocess.run([os.environ["TEST_MC"], *words], check=True, env=variables, stdout=subprocess.DEVNULL)

    def create_bucket(self, **options):
        name = f"bucket{next(self._numbers)}"
        self.client.create_bucket(Bucket=name, **options)
        return name

    def objects(self, bucket):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket)
        return [entry["Key"] for page in pages for entry in page.get("Contents", ())]

    def unfinished(self, bucket):
        """MinIO lists every bucket's uploads, so each is looked up in this one."""
        found = []
        for upload in self.client.list_multipart_uploads(Bucket=bucket).get("Uploads", ()):
            with contextlib.suppress(self.client.exceptions.NoSuchUpload):
                self.client.list_parts(Bucket=bucket, Key=upload["Key"], UploadId=upload["UploadId"])
                found.append(upload["Key"])
        return found
