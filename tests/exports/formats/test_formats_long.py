"""Long values, which take their own ways to the file."""

import json
import random
import threading
import weakref

import pytest

from exportjobs import SqlDataset, testing
from exportjobs.errors import JobError
from exportjobs.exports.formats import FORMATS, lines, long_values
from exportjobs.exports.formats.parquet.rowgroups import RowGroups
from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.frames import OVERSIZE_BYTES
from exportjobs.exports.read.prefetch import fetched
from exportjobs.exports.sources.base import Block
from exportjobs.exports.sources.mysql import decode as mysql_decode
from exportjobs.exports.sources.sqlite import decode as sqlite_frames
from tests.support.databases import Database, exported
from tests.support.frames import Misfit, export, frame
from tests.support.mariadb import MariaDB
from tests.support.readers import read


@pytest.mark.parametrize("format", ["csv", "jsonl"])
@pytest.mark.parametrize("native", [False, True])
def test_values_that_are_written_in_chunks_read_back_the_same(monkeypatch, format, native):
    draw = random.Random(1)
    columns = [SourceColumn(kind.value, kind) for kind in (Kind.TEXT, Kind.JSON, Kind.BYTES, Kind.INTEGER)]

    def row():
        text = "".join(draw.choices('a=é😀"\\\n\r,\x01{', k=draw.choice([0, 3, 20, 70])))
        values = [text, json.dumps([text, 1], indent=1, ensure_ascii=False), text.encode(), 7]
        return [draw.choice([value] * 8 + [None, Misfit(text)]) for value in values]

    frames = [frame(columns, [row() for _ in range(count)], native) for count in [1, 1, 2, 5, 30] * 4]
    expected = export(format, lambda: (columns, frames))
    monkeypatch.setattr(long_values, "LONG_BYTES", 16)
    monkeypatch.setattr(long_values, "CHUNK_BYTES", 6)
    assert sum(len(long_values.shortened(each)[1]) for each in frames) > 100
    written = export(format, lambda: (columns, frames))
    assert (written.rows, written.warnings) == (expected.rows, expected.warnings)


def test_a_value_of_17_mb_goes_from_sqlite_to_each_format(tmp_path):
    text = 'é "x",\n' * (OVERSIZE_BYTES // 8 + 1)
    with Database("sqlite", None, tmp_path) as db:
        db.create("t", "id int, body text", [[1, "short"], [3, None]])
        db.connection.execute("insert into t values (2, ?)", [text])
    dataset = SqlDataset("t", source=db.url, table="t")
    for format in FORMATS:
        result = testing.run(dataset, {"format": format, "options": {"truncate": True}})
        assert [row[1] for row in read(format, result.content)[1:]] == [
            "short",
            None,
            text[:32_767] if format == "xlsx" else text,
        ]
    with pytest.raises(JobError, match="row 3, column 'body'"):
        testing.run(dataset, {"format": "xlsx"})


def test_a_value_of_17_mb_comes_whole_from_mariadb(tmp_path):
    text = 'é "x",\n' * (OVERSIZE_BYTES // 8 + 1)
    with MariaDB("--max-allowed-packet=64M") as server, Database("mariadb", server, tmp_path) as db:
        db.create("t", "id int, body longtext, day date", [[1, text, None]])
        assert exported(SqlDataset("t", source=db.url, table="t"), format="parquet")[1:] == [[1, text, None]]


def test_a_very_long_value_is_freed_before_parquet_copies_it(tmp_path, monkeypatch):
    with Database("sqlite", None, tmp_path) as db:
        db.create("t", "body text", [["x" * (OVERSIZE_BYTES + 1)]])
    decoded, alive, decode, add = [], [], sqlite_frames.decode, RowGroups.add

    def watched_decode(*block):
        decoded.append(weakref.ref(result := decode(*block)))
        return result

    def watched_add(self, group):
        alive.append([each for each in decoded if each()])
        add(self, group)

    monkeypatch.setattr(sqlite_frames, "decode", watched_decode)
    monkeypatch.setattr(RowGroups, "add", watched_add)
    testing.run(SqlDataset("t", source=db.url, table="t"), {"format": "parquet"})
    assert decoded
    assert alive == [[]]


def test_very_long_values_are_not_fetched_ahead_of_the_writer():
    columns, drawn, ahead = [SourceColumn("a", Kind.TEXT)], [], []
    oversize = frame(columns, [["x" * OVERSIZE_BYTES], ["x"]])

    class Session:
        def fetch(self, select, emit):
            for number in range(6):
                ahead.append(number - len(drawn))
                emit(Block(lambda: oversize, oversize.size))

    class Select:
        limit = None

    with fetched(Session(), Select()) as frames:
        for each in frames:
            threading.Event().wait(0.01)
            drawn.append(each)
    assert (len(drawn), max(ahead)) in [(6, 0), (6, 1)]


@pytest.mark.parametrize("format", ["jsonl", "xlsx"])
def test_long_cells_give_the_same_file_whether_python_or_polars_splits_and_joins_them(
    mariadb, tmp_path, monkeypatch, format
):
    texts = [None, "", '%s {} \x1f"\n<é', *("x" * size for size in (250, 251, 70_000))]
    rows = [(n or None, text, text and text.encode(), n / 4) for n, text in enumerate(texts)]
    with Database("mariadb", mariadb, tmp_path) as db:
        db.create("t", "`100% {n}` integer, a longtext, b longblob, c double")
        db.connection.cursor().executemany("INSERT INTO t VALUES (%s, %s, %s, %s)", rows)
        tables = []
        for least in (1, 10**9):
            for module in (lines, mysql_decode):
                monkeypatch.setattr(module, "LONG_CELL_BYTES", least)
            tables.append(
                exported(SqlDataset("t", source=db.url, table="t"), format=format, options={"truncate": True})
            )

    assert tables[0] == tables[1]
    assert len(tables[0]) == len(rows) + 1
