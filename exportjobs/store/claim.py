"""Which job a free worker takes. The order is by priority, then by fairness between owners, then by age.

Claims use an index, so a backlog does not slow them. Each statement steps along it from one kind of job to the next, or
from one owner to the next, so jobs that a worker cannot take cost it nothing.
"""

import functools
import itertools
from collections.abc import Callable, Collection, Iterator
from operator import attrgetter
from typing import NamedTuple, Protocol

from msgspec.structs import replace

from exportjobs.job import Transition
from exportjobs.settings import Settings
from exportjobs.store import counters, finish
from exportjobs.store.move import move
from exportjobs.store.read import Payload, decoded
from exportjobs.store.rows import JOB_COLUMNS, JobKind, JobRow, having_status, kind_of, select, to_json, unpack_job
from exportjobs.store.transaction import Reader, Transaction

# If more owners than this are waiting, claims go through them in groups, so that no claim's cost grows with the queue.
OWNERS_AT_ONCE = 100

READY = "FROM exportjobs_jobs WHERE status || '' = 'queued'"
_NARROWED_AT_ONCE = 200
_SMALL = 4096  # A longer payload is read after the commit, so that no lock is held while it travels.
_KINDS = f"""
    WITH RECURSIVE kinds (name) AS (
        SELECT (SELECT kind {READY} ORDER BY kind LIMIT 1)
        UNION ALL
        SELECT (SELECT kind {READY} AND kind > name ORDER BY kind LIMIT 1) FROM kinds WHERE name IS NOT NULL
    )
    SELECT name,
        (SELECT due {READY} AND kind = name ORDER BY owner || '', stamp LIMIT 1),
        (SELECT owner {READY} AND kind = name ORDER BY owner || '' LIMIT 1),
        (SELECT owner {READY} AND kind = name ORDER BY owner || '' DESC LIMIT 1),
        (SELECT 1 {READY} AND kind = name ORDER BY owner || '', stamp LIMIT 1 OFFSET 1)
    FROM kinds WHERE name IS NOT NULL"""
# `head` is the id of an owner's oldest job joined to the owner's name, so that one look-up in the index gives both.
_HEAD = f"SELECT id || owner {READY} AND kind = {{}} AND owner || '' {{}} ORDER BY owner || '', stamp LIMIT 1"
_NAME = "substr(head, 37)"
_OWNERS = f"""
    WITH RECURSIVE owners (of_kind, head, place) AS (
        SELECT value, ({_HEAD.format("value", ">= ?")}), 1 FROM {{items}}
        UNION ALL
        SELECT of_kind, ({_HEAD.format("of_kind", f"> {_NAME}")}), place + 1 FROM owners
        WHERE head IS NOT NULL AND place <= {OWNERS_AT_ONCE}
    )
    SELECT of_kind, {_NAME}, (SELECT min({_NAME}) FROM owners WHERE place > {OWNERS_AT_ONCE}),
        (SELECT count(head) FROM owners WHERE place <= {OWNERS_AT_ONCE}),
        (SELECT count(*) FROM (
            SELECT 1 FROM exportjobs_jobs WHERE owner = {_NAME} AND status = 'running' ORDER BY stamp
        ) AS jobs) AS running,
        coalesce((
            SELECT token FROM exportjobs_jobs WHERE '' || owner = {_NAME} AND token > 0 ORDER BY token DESC LIMIT 1
        ), 0) AS served
    FROM owners WHERE head IS NOT NULL AND place <= {OWNERS_AT_ONCE}
    ORDER BY running, served, head {{limit}}"""
_OLDEST = f"""
    SELECT {{job}} || coalesce((
        SELECT '\n' || context || '\n' || body FROM exportjobs_requests
        WHERE job_id = id AND size < {_SMALL} AND checkpoint IS NULL AND kept IS NULL AND sealed IS NULL
    ), '') {READY} AND kind = ? AND owner || '' = ? ORDER BY stamp LIMIT {{count}} {{lock}}"""


class Waiting(NamedTuple):
    """The ready jobs of one kind."""

    text: str
    kind: JobKind | None  # None if it is damaged
    due: int  # of one of the oldest
    only_owner: str | None  # None if they have several
    several: bool


class Claim(NamedTuple):
    job: JobRow
    task: str
    payload: Payload | None  # None if it is still to be read
    more: bool  # whether other jobs seemed to be waiting


_Rank = tuple[int, bool]  # a priority, and whether schedules made the jobs
Lanes = dict[Waiting, str | None]  # some kinds, each with its lane


def waiting_kinds(reader: Reader) -> list[Waiting]:
    return [
        Waiting(text, kind_of(text), due, first if first == last else None, bool(second))
        for text, due, first, last, second in reader.run(_KINDS)
    ]


def running_by(reader: Reader, column: str) -> dict[str, int]:
    """How many jobs are running in each `lane`, for each `owner` or on each `worker`."""
    jobs = f"SELECT {column} FROM exportjobs_jobs WHERE {having_status('running')}"
    return dict(reader.run(f"SELECT {column}, count(*) FROM ({jobs}) AS jobs GROUP BY {column}"))


class Code(Protocol):
    """What this process can run."""

    def runnable(self, kinds: list[Waiting]) -> Lanes: ...

    def known_params(self, task: str) -> Collection[str] | None: ...


class Claimer:
    """`safe` gives the kinds that may start beside the process's jobs. No job is taken from the owner `passed_over`."""

    def __init__(
        self, settings: Settings, code: Code, safe: Callable[[Lanes], Lanes] = dict, passed_over: str | None = None
    ) -> None:
        self._code, self._passed_over = code, passed_over
        self._lanes, self._owner_workers = settings.lanes, settings.owner_workers
        self._runnable, self._safe = code.runnable, safe
        self._groups: dict[_Rank, tuple[str, int]] = {}  # the first owner of the present group, and its claims so far
        self._schedules_turn = False  # whether a schedule's job comes before another of the same priority

    def sees_work(self, reader: Reader) -> bool:
        """Whether a claim is worth trying. This takes no lock."""
        kinds = waiting_kinds(reader)
        needs_mending = any(each.kind is None or self._is_too_broad(each.kind) for each in kinds)
        return needs_mending or any(self._candidates(reader, kinds, advance=False))

    def claims(self, tx: Transaction, worker: str, most: int = 1) -> Iterator[Claim]:
        """Start up to `most` jobs. Each is yielded before the next is chosen, so that `safe` knows of it."""
        kinds = waiting_kinds(tx)
        for damaged in (each for each in kinds if each.kind is None):
            for job in select(tx, f"status || '' = 'queued' AND kind = ? {tx.database.skip_locked}", [damaged.text]):
                finish.fail(tx, job, finish.DAMAGED)
        if too_broad := [(each.text, each.kind) for each in kinds if each.kind and self._is_too_broad(each.kind)]:
            for text, kind in too_broad:
                _narrow(tx, text, kind, self._code.known_params(kind.task) or ())
            kinds = waiting_kinds(tx)
        at_once = most if most > 1 and self._leaves_no_choice(kinds) else 1
        for _ in range(most // at_once):
            if not (claims := self._take_best(tx, kinds, worker, at_once)):
                return
            yield from claims

    def _is_too_broad(self, kind: JobKind) -> bool:
        """Whether the kind names a param that this code lacks, and that its jobs may not use."""
        known = self._code.known_params(kind.task)
        return kind.is_broad and known is not None and not all(name in known for name in kind.params)

    def _leaves_no_choice(self, kinds: list[Waiting]) -> bool:
        """Whether age alone orders the waiting jobs and nothing limits them, so that several can start at once."""
        if len(kinds) != 1 or self._owner_workers or kinds[0].only_owner is None:
            return False
        return all(each.kind and not each.kind.risk and not lane for each, lane in self._runnable(kinds).items())

    def _take_best(self, tx: Transaction, kinds: list[Waiting], worker: str, count: int) -> list[Claim]:
        for waiting, lane, owner in self._candidates(tx, kinds, advance=True):
            if not (_has_room(tx, "lane", lane, self._lanes.get(lane or "")) and self._owner_has_room(tx, owner)):
                continue
            if rows := tx.run(_oldest(tx.database.pack, tx.database.skip_locked, count), [waiting.text, owner]):
                assert waiting.kind
                self._schedules_turn = not waiting.kind.by_schedule
                task, more = waiting.kind.task, waiting.several or len(kinds) > 1
                found = [text.split("\n", 2) for (text,) in rows]  # Our JSON has no line breaks.
                jobs = _start(tx, [unpack_job(packed) for packed, *_ in found], worker, lane)
                return [
                    Claim(job, task, Payload(request[1], request[0]) if request else None, more)
                    for job, (_, *request) in zip(jobs, found, strict=True)
                ]
        return []

    def _owner_has_room(self, tx: Transaction, owner: str) -> bool:
        return _has_room(tx, "owner", owner, self._owner_workers)

    def _candidates(
        self, reader: Reader, kinds: list[Waiting], advance: bool
    ) -> Iterator[tuple[Waiting, str | None, str]]:
        """Each kind, lane and owner whose oldest job this process might take, best first."""
        lanes = self._runnable(kinds)
        if any(lane in self._lanes for lane in lanes.values()):
            running = running_by(reader, "lane")
            full = {lane for lane, limit in self._lanes.items() if running.get(lane, 0) >= limit}
            lanes = {waiting: lane for waiting, lane in lanes.items() if lane not in full}
        turn = self._schedules_turn
        in_order = sorted(self._safe(lanes), key=lambda each: (-_rank(each)[0], _rank(each)[1] != turn))
        for _, group in itertools.groupby(in_order, _rank):
            equals = {waiting.text: waiting for waiting in group}
            for text, owner in self._fairest_first(reader, equals, advance):
                yield equals[text], lanes[equals[text]], owner

    def _fairest_first(self, reader: Reader, kinds: dict[str, Waiting], advance: bool) -> list[tuple[str, str]]:
        """The owner with the fewest jobs running comes first, and of those, the one that was served longest ago."""
        first, *others = kinds.values()
        if first.only_owner is not None and not others and not self._owner_workers:
            return [] if first.only_owner == self._passed_over else [(first.text, first.only_owner)]
        # Any number of the first owners may be ruled out, if some can be at all.
        best_few = "" if self._owner_workers or self._passed_over is not None else "LIMIT 16"
        statement = _OWNERS.format(items=reader.database.items, limit=best_few)
        limit = self._owner_workers or float("inf")
        start, claims = self._groups.get(_rank(first), ("", 0))
        rows = reader.run(statement, [start, reader.database.many(kinds)])
        if start and not rows:
            start, claims, rows = "", 0, reader.run(statement, ["", reader.database.many(kinds)])
        found = [(text, owner) for text, owner, _, _, running, _ in rows if running < limit or not owner]
        found = [(text, owner) for text, owner in found if owner != self._passed_over]
        # A group gets one claim for each of its owners, so the owners in a small group get no more than the others.
        if not found or (advance and claims + 1 >= rows[0][3]):
            self._groups[_rank(first)] = (rows and rows[0][2]) or "", 0
        elif advance:  # `sees_work` runs beside the claims, and must not overwrite what they have changed.
            self._groups[_rank(first)] = start, claims + 1
        return found


def _narrow(tx: Transaction, text: str, kind: JobKind, known: Collection[str]) -> None:
    """Sort some jobs of a broad kind into those that this code can run and those that it cannot."""
    shared = tuple(name for name in kind.params if name in known)
    oldest = f"SELECT id, params {READY} AND kind = ? ORDER BY owner || '', stamp LIMIT ? {tx.database.skip_locked}"
    for job_id, params in tx.run(oldest, [text, _NARROWED_AT_ONCE]):
        used = decoded(params, tuple[str, ...], ())
        narrower = replace(kind, params=shared) if {*used} <= {*shared} else replace(kind, params=used, is_broad=False)
        tx.send_update("jobs", {"id": job_id}, kind=to_json(narrower))


@functools.cache
def _oldest(pack: str, lock: str, count: int) -> str:
    return _OLDEST.format(job=pack.format(JOB_COLUMNS), lock=lock, count=count)


def _rank(waiting: Waiting) -> _Rank:
    return (waiting.kind.priority, waiting.kind.by_schedule) if waiting.kind else (0, False)


def _has_room(tx: Transaction, column: str, name: str | None, limit: int | None) -> bool:
    """Whether a lane or an owner is under its limit. A lock keeps two claims from both taking the last place."""
    if not (name and limit):
        return True
    return tx.try_lock(column, name) and running_by(tx, column).get(name, 0) < limit


def _start(tx: Transaction, jobs: list[JobRow], worker: str, lane: str | None) -> list[JobRow]:
    """Jobs with the same token, attempt and start, such as all that have never run, share one statement."""
    running = []
    for (token, attempt, started), group in itertools.groupby(jobs, attrgetter("token", "attempt", "started")):
        changes = {
            "token": max(tx.next_stamp(), token + 1),
            "worker": worker,
            "lane": lane,
            "attempt": attempt + 1,
            "started": started or tx.now,
        }
        alike = list(group)
        move(tx, alike, Transition.CLAIM, changes | {"rows_done": None, "waiting_for": None})
        for job in alike:
            counters.observe(tx, "wait", tx.now - job.due)
            running.append(replace(job, status="running", **changes))
    return running
