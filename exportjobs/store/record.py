"""A job as the store keeps it."""

from collections.abc import Iterable
from datetime import UTC, datetime, timedelta
from hashlib import blake2b
from secrets import token_bytes
from typing import Any

import msgspec

from exportjobs.job import Job

SECOND = 1_000_000  # the store counts time in microseconds since 1970
DAY = 86400 * SECOND
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MICROSECOND = timedelta(microseconds=1)
_ID_KEY = token_bytes(32)
_PUBLIC_FIELDS = len(Job.__struct_fields__)


class Record(Job, frozen=True, omit_defaults=True):
    """The public snapshot, and what only the service may see."""

    body: msgspec.Raw = msgspec.Raw(b"{}")
    context: dict[str, Any] = msgspec.field(default_factory=dict)
    key: str | None = None  # the idempotency key
    fingerprint: str | None = None  # of the request that came with that key
    webhook_url: str | None = None
    attempts: int = 1  # the most that it may have
    due: int = 0  # when it may next start
    token: int = 0  # of the latest claim; a write by any other claim is refused
    worker: str | None = None  # the process that runs it
    losses: int = 0  # workers lost while they ran it
    interruptions: int = 0  # shutdowns that stopped it since its checkpoint last changed
    checkpoint: Any = None

    @property
    def alone(self) -> bool:
        """Whether it must have its process to itself: it may be what killed the earlier ones, and has one try left."""
        return self.losses > 0 and self.attempt + (self.worker is None) >= self.attempts

    def snapshot(self) -> Job:
        return Job(*msgspec.structs.astuple(self)[:_PUBLIC_FIELDS])


_decode = msgspec.json.Decoder(list[Record]).decode


def decode(joined: str | None) -> list[Record]:
    """Read records' JSON, joined by commas."""
    return _decode(f"[{joined or ''}]")


def in_order(records: Iterable[Record], newest_first: bool = False) -> list[Record]:
    return sorted(records, key=lambda record: record.id, reverse=newest_first)


def new_id(stamp: int) -> str:
    """An id starts with the job's stamp, so ids sort by age and new rows go to one end of each index."""
    start = f"job_{stamp:014x}"
    # A keyed hash cannot be guessed either, and unlike `os.urandom` it keeps the GIL inside the transaction.
    return start + blake2b(start.encode(), digest_size=9, key=_ID_KEY).hexdigest()


def stamp_of(job_id: str) -> int:
    return int(job_id[4:18], 16)


def to_datetime(micros: int) -> datetime:
    return _EPOCH + micros * _MICROSECOND


def to_micros(moment: datetime) -> int:
    return (moment - _EPOCH) // _MICROSECOND
