"""A quick run through every library that we depend on. `scripts/floors` runs it with their oldest versions."""

import gzip
import io
import json
import sqlite3
import subprocess
import zipfile

import polars as pl
import psycopg
import pytest
import zstandard

from exportjobs import Client
from tests.support.receiver import Receiver
from tests.support.service import EXPORTJOBS, environment, serve

ROWS = [{"id": 2, "name": "é"}, {"id": 3, "name": None}]
READERS = {
    "rows.csv.gz": lambda data: pl.read_csv(gzip.decompress(data)).to_dicts(),
    "rows.jsonl.zst": lambda data: [
        json.loads(line) for line in zstandard.ZstdDecompressor().stream_reader(data).read().splitlines()
    ],
    "rows.parquet": lambda data: pl.read_parquet(data).to_dicts(),
}


@pytest.fixture
def sources(tmp_path, postgres, mariadb):
    """The URL of a database of each kind, with the same table."""

    urls = {"sqlite": f"sqlite:///{tmp_path}/shop.db", "postgres": postgres.create_database()}
    urls["mariadb"] = mariadb.create_database()
    for connection in (
        sqlite3.connect(tmp_path / "shop.db"),
        psycopg.connect(urls["postgres"]),
        mariadb.connect(urls["mariadb"]),
    ):
        connection.cursor().execute("CREATE TABLE items (id integer PRIMARY KEY, name text)")
        connection.cursor().execute("INSERT INTO items VALUES (1, 'a'), (2, 'é'), (3, NULL)")
        connection.commit()
        connection.close()
    return urls


def test_serve_exports_every_source_in_every_format(tmp_path, store_url, sources):
    datasets = "".join(f'[datasets.{kind}]\nsource = "{url}"\ntable = "items"\n' for kind, url in sources.items())
    (tmp_path / "site.toml").write_text(f'auth = "none"\nwebhook_allow = ["127.0.0.1"]\n{datasets}')
    with serve(tmp_path, "--config", "site.toml", "--access-log", store=store_url) as service, Receiver() as receiver:
        for kind, (name, read) in zip(sources, READERS.items(), strict=True):
            words = ["export", kind, "--url", service.url, "--where", "id>1", "--progress", "-o", name]
            subprocess.run([*EXPORTJOBS, *words], cwd=tmp_path, env=environment(), check=True)
            assert read((tmp_path / name).read_bytes()) == ROWS
        with Client(service.url) as client:
            workbook = client.export("postgres", format="xlsx", webhook_url=receiver.url).save(tmp_path / "rows.xlsx")
        assert zipfile.ZipFile(io.BytesIO(workbook.read_bytes())).testzip() is None
        assert receiver.next().job["status"] == "succeeded"
        for path in ("/", "/readyz", "/metrics", "/openapi.json", "/v1/datasets", "/v1/jobs", "/v1/service"):
            assert service.request("GET", path).status_code == 200, path
        refused = service.request("POST", "/v1/exports", json={"dataset": "sqlite", "rows": "many"})
        assert refused.json()["code"] == "invalid_request"
        assert service.stop() == 0
        assert "Traceback" not in service.output
