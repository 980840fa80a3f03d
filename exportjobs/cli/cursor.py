"""The file in which `exportjobs export --incremental` keeps its cursor, and the names of its increments."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from exportjobs.client.files import destination, held_beside, plain_name
from exportjobs.client.parts import holder, name_of_set, path_of_keys
from exportjobs.disk import sync_to_disk
from exportjobs.errors import ConfigError
from exportjobs.job import Job
from exportjobs.manifest import without_extension

MOST_CHARACTERS = 1 << 20  # A cursor grows with the number of transactions that it waits for.


class CursorFile:
    def __init__(self, path: Path) -> None:
        self._path = path
        self.since: str | None = None

    @classmethod
    @contextmanager
    def held(cls, given: str, output: Path) -> Iterator["CursorFile"]:
        """Read the cursor, if there is one yet, and keep any other run from using the file meanwhile."""
        if (path := destination(given)).is_dir() or path == output:
            raise ConfigError(f"--incremental must name a file of its own, and {given} is a folder or the output")
        with held_beside(path, "lock", 0o600):
            state = cls(path)
            if path.exists():
                with path.open(encoding="utf-8-sig", errors="replace") as file:
                    text = file.read(MOST_CHARACTERS + 1).strip()
                if len(text) > MOST_CHARACTERS or not re.fullmatch(r"[\w-]*", text, re.ASCII):
                    raise ConfigError(f"{given} holds no cursor; name a new file, or remove it to export every row")
                state.since = text or None
            if holder(output) != output and output.exists() and (output.is_dir() or output.stat().st_size):
                raise ConfigError(f"{output} may hold an earlier increment; move it away, or give -o a folder")
            yield state

    def advance(self, job: Job, saved: Path | str) -> None:
        """Store the job's cursor. The export reaches the disk first, so that no power cut can skip its rows."""
        if job.next_since is None:
            raise ConfigError(f"saved every row in {saved}, since the dataset has no changed_by for --incremental")
        if isinstance(saved, Path):  # Otherwise it is the URL of a delivery, which is whole.
            for path in (saved, *([path_of_keys(saved, job.keys)] if job.keys else []), saved.parent):
                sync_to_disk(path)
        draft = self._path.with_name(f".{self._path.name}.new")
        draft.unlink(missing_ok=True)
        with draft.open("x") as file:
            file.write(f"{job.next_since}\n")
        sync_to_disk(draft)
        draft.replace(self._path)


def unused_path(target: Path, job: Job) -> Path:
    """Return where to save an increment. In a folder, it gets a number after those of the increments that are there.

    A name that a loader has freed is not used again while a later one is waiting, since they load in order of name.
    """
    if holder(target) != target:
        return target
    name = plain_name(job.file.name) if job.file else name_of_set(job.files)
    stem = without_extension(name) if job.file else name
    extension = name.removeprefix(stem)
    numbered = re.compile(rf"{re.escape(stem)}(?:_([0-9]{{4,}}))?{re.escape(extension)}", re.IGNORECASE)
    taken = [int(match[1] or 1) for path in target.iterdir() if (match := numbered.fullmatch(path.name))]
    return target / (f"{stem}_{max(taken) + 1:04}{extension}" if taken else name)
