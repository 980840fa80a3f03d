"""Timing one export, ours or a peer's, and counting the rows in its file."""

import json
import shutil
import tempfile
import time
import zipfile
from contextlib import contextmanager
from pathlib import Path

import polars as pl

from tests.support.service import serve


class Exporter:
    """Exports through a running service, over HTTP."""

    def __init__(self, service):
        self.service = service

    def submit(self, dataset, **request):
        reply = self.service.request("POST", "/v1/exports", json={"dataset": dataset, **request})
        assert reply.status_code == 202, reply.text
        return reply.headers["Location"]

    def wait(self, link, status="succeeded"):
        while (job := self.service.request("GET", link, headers={"Prefer": "wait=30"}).json()).get(
            "finished_at"
        ) is None:
            pass
        assert job["status"] == status, (job, self.service.output[-2000:])
        return job

    def seconds(self, dataset, expected, at_once=1, **request):
        """From the POST to `succeeded`. Each file must then have `expected` rows."""
        began = time.perf_counter()
        jobs = [self.wait(link) for link in [self.submit(dataset, **request) for _ in range(at_once)]]
        seconds = time.perf_counter() - began
        for job in jobs:
            files = job.get("files") or [job["file"] | {"result": job["result"]}]
            assert sum(file["rows"] for file in files) == expected, job
            for file in files:
                self._check(file)
            self.service.request("DELETE", f"/v1/jobs/{job['id']}/file")
        return seconds

    def _check(self, file):
        path = self.service.log.with_name(f"download{Path(file['name']).suffix}")
        with self.service.request("GET", file["result"], stream=True) as reply, path.open("wb") as saved:
            shutil.copyfileobj(reply.raw, saved, 1 << 20)
        _check_and_delete(path, file["rows"])


@contextmanager
def serving(bench, datasets=None, app=None):
    """`exportjobs serve` with its default settings, and with these datasets in its file, or with that app."""
    with tempfile.TemporaryDirectory(dir=bench.folder) as folder:
        lines = ['auth = "none"']
        for name, options in (datasets or {}).items():
            lines += [
                f"[datasets.{json.dumps(name)}]",
                *(f"{key} = {json.dumps(text)}" for key, text in options.items()),
            ]
        Path(folder, "bench.toml").write_text("\n".join(lines))
        with serve(folder, *(["--app", app] if app else ["--config", "bench.toml"])) as service:
            yield Exporter(service)


@contextmanager
def serving_orders(bench, db):
    """A service for that database's `orders`, with its libraries loaded by a small export."""
    with serving(bench, {"orders": {"source": db.url, "table": "orders"}}) as exporter:
        exporter.seconds("orders", 10, rows=10)
        yield exporter


def peer_seconds(peer, url, query, path, expected):
    began = time.perf_counter()
    peer(url, query, path)
    seconds = time.perf_counter() - began
    _check_and_delete(path, expected)
    return seconds


def _check_and_delete(path, expected):
    rows = _count(path)
    assert rows == expected, f"{path.name} has {rows} rows, not {expected}"
    path.unlink()


def _count(path):
    match path.suffix:
        case ".csv" | ".parquet":
            table = pl.scan_csv(path, infer_schema=False) if path.suffix == ".csv" else pl.scan_parquet(path)
            return table.select(pl.len()).collect().item()
        case ".xlsx":
            with zipfile.ZipFile(path) as archive:
                sheets = [name for name in archive.namelist() if name.startswith("xl/worksheets/sheet")]
                return sum(_occurrences(archive.open(name), b"</row>") - 1 for name in sheets)
    return _occurrences(path.open("rb"), b"\n") - (path.suffix == ".tsv")


def _occurrences(file, needle):
    count, tail = 0, b""
    with file:
        while block := file.read(1 << 20):
            block = tail + block
            count, tail = count + block.count(needle), block[len(block) - len(needle) + 1 :]
    return count
