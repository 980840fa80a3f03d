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
from exportjobs.exports.write.plan import Plan
from exportjobs.job import JobColumn, JobWarning
from exportjobs.results.output import Outputs

VERSION = 2  # Raise it when these types, or a writer's state or output, change. Exports under way then start again.
FIRST_SAVE, SAVE_EVERY = 1.0, 8.0  # In seconds.
MOST_FRESH_STARTS = 10


class OpenFile(msgspec.Struct, frozen=True):
    """A file that is partly written."""

    rows: int = 0
    writer_state: Any = None  # What `Writer.checkpoint` returned. It is None if the file has not been begun.


class Reading(msgspec.Struct, frozen=True, tag=True):
    """The source has more rows. They begin at `start`, and go into `file`."""

    start: Start | None = None
    file: OpenFile = OpenFile()


class AllRead(msgspec.Struct, frozen=True, tag=True):
    """Every row is in a finished file, though some of those may be drafts."""


class Rewriting(msgspec.Struct, frozen=True, tag=True):
    """The second pass has copied the draft at `index`, up to the byte `offset`, into `file`."""

    index: int
    offset: int = 0
    file: OpenFile = OpenFile()


Stage = Reading | AllRead | Rewriting


class Origin(msgspec.Struct, frozen=True):
    """What an export learned of its source when it began to read."""

    fingerprint: str  # Of the source's identity and columns. A later attempt must find the same.
    estimate: int | None
    next_since: str | None
    snapshots: int = 1  # How many attempts have read from the source, each with a snapshot of its own.


class Checkpoint(msgspec.Struct):
    """All that a later attempt needs in order to continue an export."""

    stem: str  # The start of the files' names, as the first attempt chose it.
    stage: Stage = Reading()
    origin: Origin | None = None
    rows: int = 0  # How many of the source's rows have been written.
    columns: tuple[JobColumn, ...] = ()  # The columns of the file that was finished last.
    types: Any = None  # From `Types.dump`.
    # For each finished file, `Types.changes` as it was then, or None for a draft. See `second_pass`.
    type_versions: list[int | None] = []
    warnings: dict[str, JobWarning] = {}


class Checkpoints:
    """Loads and saves one job's checkpoint.

    Saves come often at first and then less often, so that even a process that lives for seconds makes progress.
    """

    def __init__(self, outputs: Outputs, plan: Plan) -> None:
        self._outputs = outputs
        # A deploy may change any of these, and the rest of the file would then not fit its start.
        self._plan = _digest([VERSION, plan.query_fingerprint, msgspec.json.encode(plan.request), plan.layout])
        self._fresh_starts: int = (outputs.notes or {}).get("fresh_starts", 0)
        self._began = self._saved = time.monotonic()

    def load(self) -> Checkpoint | None:
        """Return the job's checkpoint, if it was made for this plan and by this version."""
        match self._outputs.notes:
            case {"plan": self._plan, "checkpoint": str(packed)}:
                return msgspec.msgpack.decode(zlib.decompress(base64.b64decode(packed)), type=Checkpoint)
        return None

    def discard(self) -> bool:
        """Drop what earlier attempts kept, and say whether there was anything.

        An attempt that saves progress does not count against the job's attempts. Without the limit here, a job could
        therefore start again for ever.
        """
        outputs = self._outputs
        if not (outputs.notes or outputs.files or outputs.unfinished):
            return False
        self._fresh_starts += 1
        if self._fresh_starts > MOST_FRESH_STARTS:
            message = f"the export had to start again {MOST_FRESH_STARTS} times; to resume, its query must stay"
            raise JobError(f"{message} the same, and its resume_by key must be found again", code="interrupted")
        outputs.start_over()
        return True

    def is_due(self) -> bool:
        pause = min(max((self._saved - self._began) / 2, FIRST_SAVE), SAVE_EVERY)
        return time.monotonic() >= self._saved + pause

    def save(self, checkpoint: Checkpoint) -> None:
        packed = base64.b64encode(zlib.compress(msgspec.msgpack.encode(checkpoint), 1)).decode()
        self._outputs.notes = {"plan": self._plan, "fresh_starts": self._fresh_starts, "checkpoint": packed}
        # The store takes a change in this value as proof that the job is getting further.
        stage = checkpoint.stage
        rewritten = [stage.index, stage.offset] if isinstance(stage, Rewriting) else None
        self._outputs.save([type(stage).__name__, checkpoint.rows, rewritten])
        self._saved = time.monotonic()


def fingerprint(source_identity: str, columns: Sequence[SourceColumn]) -> str:
    return _digest([source_identity, [(c.name, c.kind, c.precision, c.scale, c.unsigned) for c in columns]])


def _digest(facts: object) -> str:
    return hashlib.sha256(repr(facts).encode()).hexdigest()
