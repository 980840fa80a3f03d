"""`since` and `next_since`: the place up to which an export has seen every change, as opaque text."""

import base64
import hashlib
import time
from collections.abc import Collection, Mapping, Sequence
from contextlib import suppress
from datetime import UTC, datetime
from typing import Any, Self

import msgspec

from exportjobs.exports.model.request import ExportRequest, invalid
from exportjobs.exports.sources.base import OpenWriters
from exportjobs.tasks import context_digest, django


class Cursor(msgspec.Struct, frozen=True, array_like=True):
    """Each change that the export did not see has a time of `moment` or later. With no moment, any row may have one."""

    scope: bytes
    moment: datetime | None = None
    open_writers: OpenWriters | None = None  # The transactions that kept `moment` from moving on.
    query: tuple[bytes, ...] = ()  # See `query_digests`. It is empty where the scope covers the query.

    @classmethod
    def parse(cls, text: str) -> Self:
        with suppress(ValueError, msgspec.DecodeError):
            cursor = msgspec.msgpack.decode(base64.urlsafe_b64decode(text + "=="), type=cls)
            moments = filter(None, [cursor.moment, cursor.open_writers and cursor.open_writers.moment])
            if str(cursor) == text and all(moment.tzinfo is UTC and 1000 < moment.year < 9000 for moment in moments):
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

    def __str__(self) -> str:
        return base64.urlsafe_b64encode(msgspec.msgpack.encode(self)).decode().rstrip("=")


def earlier(first: str | None, second: str | None) -> str | None:
    """Return the cursor for an export that read two snapshots. The second may be of a replica that is behind."""
    never = datetime.min.replace(tzinfo=UTC)
    return min(filter(None, [first, second]), key=lambda text: Cursor.parse(text).moment or never, default=None)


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


def query_digests(definition: object, moments: Sequence[float], context: Mapping[str, Any]) -> tuple[bytes, ...]:
    """Return digests of a query that a job has made. Two queries are the same if they have one in common.

    Their times must be equal, or be equally far from the present, to the minute, as readings of the clock are.
    """
    key = context_digest.digest(context_digest.without_presentation(context))  # The query may quote the context.
    distances = [round((moment - time.time()) / 60) for moment in moments]
    texts = dict.fromkeys(repr((definition, times)) for times in (list(moments), distances))
    return tuple(hashlib.sha256(key + text.encode()).digest()[:12] for text in texts)
