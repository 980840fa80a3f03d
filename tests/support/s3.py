"""An S3 server of our own: moto's, on a free loopback port."""

import itertools
import os
import sys
from unittest import mock

import boto3

from tests.support.processes import Process, free_port, listening


def aws_variables(port):
    """With these, boto3 talks to that loopback port alone, and looks nowhere else for credentials."""
    return {
        "AWS_ACCESS_KEY_ID": "dummy",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_DEFAULT_REGION": "us-east-1",
        "AWS_ENDPOINT_URL": f"http://127.0.0.1:{port}",
        "AWS_ENDPOINT_URL_S3": f"http://127.0.0.1:{port}",
        "AWS_EC2_METADATA_DISABLED": "true",
        "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS": "false",
        "AWS_CONFIG_FILE": os.devnull,
        "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
        "no_proxy": "127.0.0.1",
    }


class S3(Process):
    """It keeps its objects in memory, so an outage is staged with a `Relay` in front of it."""

    def __init__(self, folder):
        self.port = free_port()
        self._numbers = itertools.count(1)
        command = [sys.executable, "-m", "moto.server", "--host", "127.0.0.1", "--port", self.port]
        super().__init__(command, folder / "moto.log", env=os.environ | aws_variables(self.port))
        with mock.patch.dict(os.environ, aws_variables(self.port)):
            self.client = boto3.Session().client("s3")
        self.until(lambda: listening(self.port))

    def create_bucket(self, **options):
        name = f"bucket{next(self._numbers)}"
        self.client.create_bucket(Bucket=name, **options)
        return name

    def objects(self, bucket):
        pages = self.client.get_paginator("list_objects_v2").paginate(Bucket=bucket)
        return [entry["Key"] for page in pages for entry in page.get("Contents", ())]

    def unfinished(self, bucket):
        return [entry["Key"] for entry in self.client.list_multipart_uploads(Bucket=bucket).get("Uploads", ())]
