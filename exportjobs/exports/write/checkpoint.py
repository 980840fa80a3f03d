"""How far an export has come, and how that is kept in its job's checkpoint."""

import base64
import hashlib
import time
import zlib
from collections.abc import Sequence
from typing import Any

import msgspec

from exportjobs.errors import JobError
from exportjobs.exports.model.columns import SourceColumn
from exportjobs.exports.read.resume_key import Start
from exportjobs.exports.write.pipeline import Plan
from exportjobs.job import JobWarning
from exportjobs.results.output import Outputs

VERSION = 1  # Raise it when `Place`, or the state or output of a writer, changes. Exports under way then start again.
FIRST_SAVE, SAVE_EVERY = 1.0, 8.0  # In seconds.
CLOCK_SLACK = 5.0  # The seconds that may pass between a query's reading of the clock and ours.
MOST_FRESH_STARTS = 10


class OpenFile(msgspec.Struct):
    rows: int = 0
    weight: float = 0
    writer: Any = None  # The format's own state.
    is_whole: bool = False  # Every byte is written, and it has only to be committed.
    is_final: bool = False


class Place(msgspec.Struct):
    stem: str  # The first attempt's, since a name with the date in it may have changed.
    rows: int = 0
    start: Start | None = None
    has_read_all: bool = False
    file: OpenFile | None = None
    # For each finished file, the count of changes to Parquet's types that it has taken in, or -1 if it is a draft.
    changes: list[int] = []
    rewriting: int | None = None  # The finished file of which the open one is a new copy.
    offset: int = 0  # How far that file has been read.
    types: Any = None
    columns: str = ""
    snapshots: int = 0
    estimate: int | None = None
    next_since: str | None = None
    warnings: dict[str, JobWarning] = {}


class Checkpoints:
    """Saves come often at first and then less often, so that even a process that lives for seconds gets further."""

    def __init__(self, outputs: Outputs, plan: Plan) -> None:
        self._outputs = outputs
        # A deploy may change any of these, and the rest of the file would then not fit its start.
        self._plan = _digest([VERSION, plan.resumes, msgspec.json.encode(plan.request), plan.layout])
        self._moments = [(moment, moment - time.time()) for moment in plan.moments]
        self._fresh_starts: int = (outputs.notes or {}).get("fresh_starts", 0)
        self._began = self._saved = time.monotonic()

    def load(self) -> Place | None:
        match self._outputs.notes:
            case {"plan": self._plan, "moments": moments, "place": str(packed)} if self._has_moments(moments):
                return msgspec.msgpack.decode(zlib.decompress(base64.b64decode(packed)), type=Place)
        return None

    def discard(self) -> None:
        """Drop what earlier attempts kept. Each save counts as progress, so only this limit ends a job that loops."""
        outputs = self._outputs
        if outputs.notes or outputs.files or outputs.unfinished:
            self._fresh_starts += 1
            if self._fresh_starts > MOST_FRESH_STARTS:
                message = f"the export had to start again {MOST_FRESH_STARTS} times; to resume, its query must stay"
                raise JobError(f"{message} the same, and its resume_by key must be found again", code="interrupted")
            outputs.start_over()

    def _has_moments(self, saved: list[list[float]]) -> bool:
        """Each time in the query must be the same as before, or as far from the present as it was."""
        return len(saved) == len(self._moments) and all(
            moment == then or abs(distance - distance_then) < CLOCK_SLACK
            for (moment, distance), (then, distance_then) in zip(self._moments, saved, strict=True)
        )

    def is_due(self) -> bool:
        pause = min(max((self._saved - self._began) / 2, FIRST_SAVE), SAVE_EVERY)
        return time.monotonic() >= self._saved + pause

    def save(self, place: Place) -> None:
        packed = base64.b64encode(zlib.compress(msgspec.msgpack.encode(place), 1)).decode()
        self._outputs.notes = {
            "plan": self._plan,
            "moments": self._moments,
            "fresh_starts": self._fresh_starts,
            "place": packed,
        }
        # The store takes a changed checkpoint as proof that the job is getting further.
        self._outputs.save([place.rows, place.has_read_all, place.rewriting, place.offset])
        self._saved = time.monotonic()


def fingerprint(columns: Sequence[SourceColumn]) -> str:
    return _digest([(c.name, c.kind, c.precision, c.scale, c.unsigned) for c in columns])


def _digest(facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()
