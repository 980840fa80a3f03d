"""Telling whether two processes keep their files in the same place."""

import contextlib
import os
import secrets
from pathlib import Path

from exportjobs.errors import Unavailable
from exportjobs.results.base import Results

MARKER = ".exportjobs-id"


def identity(results: Results, location: str) -> str | None:
    """A bucket is known by its name and prefix. A folder's path says nothing on another machine, so a folder is known
    by the random id in its marker file. None means that the folder can be neither read nor marked."""
    if results.path is None:
        return "/".join(filter(None, location.partition("://")[2].split("/")))
    marker = results.path / MARKER
    with contextlib.suppress(OSError, Unavailable):
        if not marker.exists():
            results.check()
            _mark(marker)
        return marker.read_text(errors="replace").strip()
    return None


def _mark(marker: Path) -> None:
    """Of several processes that try at once, one succeeds, and none sees the marker half written."""
    draft = marker.with_name(f"{MARKER}.{secrets.token_hex(8)}")
    try:
        draft.write_text(f"{secrets.token_hex(16)}\n")
        os.link(draft, marker)
    except OSError:
        if not marker.exists():  # Some file systems have no hard links.
            draft.rename(marker)
    finally:
        draft.unlink(missing_ok=True)
