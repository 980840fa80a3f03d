"""One file out of several writers, with only plain values passed from each to the next."""

import io
import zlib
from contextlib import closing

import msgspec
import polars as pl
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from exportjobs.exports.formats.base import Target, writer_class
from exportjobs.exports.formats.schema import Types
from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.frames import Frame
from exportjobs.exports.model.options import Options
from tests.support.readers import decompress, read

COLUMNS = (SourceColumn("id", Kind.INTEGER), SourceColumn("note", Kind.TEXT))
KINDS = [(format, compression) for format in ("csv", "jsonl") for compression in (None, "gzip", "zstd")]
ROWS = st.lists(st.tuples(st.integers(-(2**63), 2**63 - 1), st.none() | st.text(max_size=5)), max_size=3)


def frame(rows):
    return Frame(COLUMNS, pl.DataFrame(rows, schema={"id": pl.Int64, "note": pl.String}, orient="row"))


def written(format, compression, runs):
    """Each run but the last saves, writes on, and dies. The next one has only the bytes that were saved."""
    file, state, types = io.BytesIO(), None, Types().dump()
    for number, rows in enumerate(runs, 1):
        target = Target(file, compression, Options(bom=True), lambda *_: None, types=Types.load(types), resumable=True)
        with closing(writer_class(format)(target, COLUMNS, state)) as writer:
            if state is None:
                writer.begin()
            for some in filter(None, [rows[:1], rows[1:]]):
                writer.checkpoint()
                writer.write(frame(some))
            if number == len(runs):
                writer.finish()
                assert not writer.is_draft
                break
            state, types = msgspec.msgpack.decode(msgspec.msgpack.encode([writer.checkpoint(), target.types.dump()]))
            size = file.tell()
            writer.write(frame([(0, "lost")]))
            writer.finish()
        file.truncate(file.seek(size))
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


def test_zstd_has_one_frame_unless_it_was_restarted():
    data = written("jsonl", "zstd", [[(1, "a"), (2, "b")]])

    assert zstandard.decompress(data, max_output_size=1000) == b'{"id":1,"note":"a"}\n{"id":2,"note":"b"}\n'
