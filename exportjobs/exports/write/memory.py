"""Giving an export's memory back to the system.

glibc keeps what is freed in a separate pool for each thread. Each export has new threads, so a process that has run
many would keep several megabytes in every pool.
"""

import ctypes
import time
from collections.abc import Iterator
from contextlib import contextmanager

SHORT_SECONDS = 0.25  # A shorter export has used little, and would notice the few milliseconds that this takes.


@contextmanager
def memory_returned() -> Iterator[None]:
    began = time.monotonic()
    try:
        yield
    finally:
        if time.monotonic() - began >= SHORT_SECONDS and (trim := getattr(ctypes.CDLL(None), "malloc_trim", None)):
            trim(ctypes.c_size_t(0))
