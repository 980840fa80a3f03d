"""`since` and `next_since`: the time up to which an export has seen every change, as opaque text."""

import base64
import hashlib
from collections.abc import Collection, Mapping
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, NamedTuple, Self, TypeVar

import msgspec

from exportjobs.errors import invalid
from exportjobs.exports.model.request import ExportRequest
from exportjobs.exports.sources.source_state import Horizon, Identity
from exportjobs.tasks import context_digest, django

S = TypeVar("S", bound=msgspec.Struct)


class OpenWriters(NamedTuple):
    """The transactions that began before `moment`, and were still open when an export read. See `Horizon`."""

    moment: datetime
    ids: tuple[tuple[int, int], ...]
    id_kind: str


class _CursorOfVersion2(msgspec.Struct, array_like=True):
    """A cursor as version 2.0.0 wrote it. It does not name its source, so it is checked and then exports every row."""

    scope: bytes
    moment: datetime | None
    open_writers: tuple[datetime, int] | None
    query: tuple[bytes, ...]


class Cursor(msgspec.Struct, frozen=True, array_like=True):
    """Each change that the export did not see has a time of `moment` or later. With no moment, any row may have one."""

    scope: bytes  # See `scope_of`. A request with another scope is refused.
    moment: datetime | None = None
    open_writers: OpenWriters | None = None  # They kept `moment` from moving on.
    source: bytes = b""  # See `source_of`. A job that finds another source exports every row.

    @classmethod
    def parse(cls, text: str) -> Self:
        with suppress(ValueError, msgspec.DecodeError):
            return cls(_decode(text, _CursorOfVersion2).scope)
        with suppress(ValueError, msgspec.DecodeError):
            cursor = _decode(text, cls)
            moments = filter(None, [cursor.moment, cursor.open_writers and cursor.open_writers.moment])
            if all(moment.tzinfo is UTC and 1000 < moment.year < 9000 for moment in moments):
                return cursor
        raise invalid("since", "must be the next_since of an earlier export")

    @classmethod
    def of(cls, request: ExportRequest, scope: bytes) -> Self:
        """Return the request's cursor, or one for all rows if it has none."""
        cursor = cls(scope) if request.since is None else cls.parse(request.since)
        if cursor.scope != scope:
            raise invalid(
                "since",
                "comes from another dataset, owner, context, params or filter, or the dataset's query has changed;"
                " leave it out to export every row",
            )
        return cursor

    def settled(self, horizon: Horizon) -> tuple[datetime | None, OpenWriters | None]:
        """Return a time before which every transaction has ended, and the open transactions that the next cursor must
        await.

        The time is None if none is known. A transaction that is open now, and was not at the earlier export, began
        after that export.
        """
        if horizon.moment is None or not horizon.open_ids:
            return horizon.moment, None
        latest, earlier = OpenWriters(horizon.moment, horizon.open_ids, horizon.id_kind), self.open_writers
        if earlier is None or earlier.id_kind != latest.id_kind:
            return None, latest
        common = [(max(a[0], b[0]), min(a[1], b[1])) for a in earlier.ids for b in latest.ids]
        if still_open := tuple((first, end) for first, end in common if first < end):
            return None, earlier._replace(ids=still_open)
        return min(earlier.moment, latest.moment), latest

    def __str__(self) -> str:
        return _encode(self)


def _encode(cursor: msgspec.Struct) -> str:
    return base64.urlsafe_b64encode(msgspec.msgpack.encode(cursor)).decode().rstrip("=")


def _decode(text: str, kind: type[S]) -> S:
    cursor = msgspec.msgpack.decode(base64.urlsafe_b64decode(text + "=="), type=kind)
    if _encode(cursor) != text:
        raise ValueError("the text is not a cursor as we write it")
    return cursor


def earlier(first: str | None, second: str | None) -> str | None:
    """Return the earlier of two cursors, for an export that read two snapshots.

    The second may be a lagging replica's.
    """
    if not (first and second):
        return first or second
    one, other = Cursor.parse(first), Cursor.parse(second)
    is_behind = one.moment and (other.moment is None or other.moment < one.moment)
    return second if is_behind and one.source == other.source else first


def scope_of(
    dataset: object,
    request: ExportRequest,
    params: Mapping[str, Any],
    owner: str | None,
    context: Mapping[str, Any],
    bound: Collection[str] = (),
) -> bytes:
    """Return a digest of all that chooses an export's rows.

    `dataset` is its name and what it reads. `bound` are the names in the context that its SQL may use.
    """
    zone = request.options.timezone if request.where or params else None  # It decides what a time in them means.
    trusted = context_digest.digest(context_digest.without_presentation(context, bound))
    owner = django.without_schema(owner, context)  # An owner has its prefix at submit, but not in the job.
    chosen = msgspec.json.encode([dataset, request.where, params, zone, owner, trusted], order="deterministic")
    return hashlib.sha256(chosen).digest()[:12]


def reason_for_reset(identity: Identity) -> str:
    """Return the text of the warning that a job gives when it cannot trust the request's cursor."""
    if view := identity.hidden_view:
        return (
            f"This export holds every row, since a change to the view {view!r} would go unseen. "
            "Grant SHOW VIEW to the dataset's user."
        )
    return (
        "This export holds every row, since the cursor may come from another query, other columns or another source, "
        "or a materialized view has been refreshed."
    )


def source_of(facts: object, context: Mapping[str, Any]) -> bytes:
    """Return a digest of what a job found out about its source and its query. The facts may quote the context."""
    key = context_digest.digest(context_digest.without_presentation(context))
    return hashlib.sha256(key + repr(facts).encode()).digest()[:12]
