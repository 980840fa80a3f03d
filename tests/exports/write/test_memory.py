"""What an export leaves of its memory."""

import mmap
import platform
from pathlib import Path

import pytest

from exportjobs import RowsDataset, testing
from exportjobs.exports.write import memory


def resident_bytes():
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE


@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="Only glibc can be asked for it")
def test_freed_memory_goes_back_to_the_system_after_an_export(monkeypatch):
    monkeypatch.setattr(memory, "SHORT_SECONDS", 0)
    kept, during = [], []

    def rows(ctx):
        yield {"n": 1}
        blocks = [b"x" * size for size in [50_000] * 4000]
        kept.extend(blocks[::50])  # These lie between the others, so that freeing those does not shrink the heap.
        during.append(resident_bytes())

    testing.run(RowsDataset("rows", rows))
    assert resident_bytes() < during[0] - 100e6
