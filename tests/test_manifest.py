"""The manifest of a finished job."""

import hashlib
import json
from decimal import Decimal

import pytest

from exportjobs import RowsDataset, manifest, testing


def described(result):
    return json.loads(manifest.encode(manifest.of(result.job)))


def test_a_tasks_file_has_no_columns():
    def report(ctx):
        with ctx.output("report.pdf") as file:
            file.write(b"%PDF")

    result = testing.run(report)

    assert described(result) == {
        "job_id": result.job.id,
        "task": "report",
        "created_at": result.job.created_at.isoformat().replace("+00:00", "Z"),
        "files": [{"name": "report.pdf", "bytes": 4, "sha256": hashlib.sha256(b"%PDF").hexdigest()}],
    }


@pytest.mark.parametrize("format", ["csv", "jsonl", "parquet", "xlsx"])
def test_types_are_those_that_the_file_ended_with(format):
    def rows(ctx):
        yield from ({"id": n, "late": None, "ratio": 1, "total": Decimal(n)} for n in range(20_000))
        yield {"id": -1, "late": True, "ratio": 0.5, "total": Decimal("0.25")}

    result = testing.run(RowsDataset("orders", rows, types={"total": "decimal(9,2)"}), {"format": format})

    (file,) = described(result)["files"]
    assert (file["rows"], file["columns"]) == (20_001, ["id", "late", "ratio", "total"])
    assert file["types"] == {"id": "integer", "late": "boolean", "ratio": "float", "total": "decimal(9,2)"}
