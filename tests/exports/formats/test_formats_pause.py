"""One file out of several calls of a writer, with only plain values passed from each to the next."""

import io
import zlib

import msgspec
import polars as pl
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from exportjobs.exports import formats
from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.frames import Frame
from tests.support.readers import decompress, read

COLUMNS = (SourceColumn("id", Kind.INTEGER), SourceColumn("note", Kind.TEXT))
KINDS = [(format, compression) for format in ("csv", "jsonl") for compression in (None, "gzip", "zstd")]
ROWS = st.lists(st.tuples(st.integers(-(2**63), 2**63 - 1), st.none() | st.text(max_size=5)), max_size=3)


def written(format, compression, runs):
    file, carried = io.BytesIO(), [None, formats.Types().dump()]
    for number, rows in enumerate(runs, 1):
        pause, types = formats.Pause(number < len(runs), carried[0]), formats.Types.load(carried[1])
        options = formats.Options(bom=True)
        target = formats.Target(file, compression, options, lambda *_: None, types=types, pause=pause)
        values = pl.DataFrame(rows, schema={"id": pl.Int64, "note": pl.String}, orient="row")
        is_final = formats.write(format, COLUMNS, iter([Frame(COLUMNS, values)] if rows else []), target)
        carried = msgspec.msgpack.decode(msgspec.msgpack.encode([pause.state, types.dump()]))
    assert is_final
    return file.getvalue()


@pytest.mark.parametrize(("format", "compression"), [*KINDS, ("parquet", None)])
@settings(max_examples=10)
@given(runs=st.lists(ROWS, min_size=2, max_size=4))
def test_a_file_that_was_paused_holds_what_one_that_was_not_holds(format, compression, runs):
    paused, whole = (
        written(format, compression, runs),
        written(format, compression, [[row for rows in runs for row in rows]]),
    )

    if format == "csv":
        assert decompress(paused, compression) == decompress(whole, compression)
    else:
        assert read(format, paused, compression) == read(format, whole, compression)


def test_gzip_has_one_member_for_readers_that_stop_after_the_first():
    data = written("jsonl", "gzip", [[(1, "a")], [(2, "b")]])

    assert zlib.decompress(data, wbits=31) == b'{"id":1,"note":"a"}\n{"id":2,"note":"b"}\n'
