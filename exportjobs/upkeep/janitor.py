"""Retention: removing expired jobs and dead files, and failing the jobs and follow-ups that no process can run."""

import logging
import random
import time

from exportjobs.errors import Outage, Unavailable
from exportjobs.results.files import Files
from exportjobs.store import Store, Transaction, activity, counters, finish, follow_ups, retention, trash, workers
from exportjobs.store.claim import waiting_kinds
from exportjobs.store.clock import DAY
from exportjobs.store.rows import JobResult, select

_BATCH = 100  # small, so that other writes never wait long
_NOTES_AT_ONCE = 10  # few, so that a process which is stopped loses little of its sweep
_NOTES_SHUFFLED = 5000
_FULL_SWEEP_EVERY = 3600
_UNKNOWN_TASK = JobResult(
    error="for a day, no process of the service has known this job's task and params", error_code="unknown_task"
)

log = logging.getLogger("exportjobs")


class Janitor:
    def __init__(self, store: Store, files: Files) -> None:
        self._store, self._files = store, files
        self._has_run = False
        self._next_full_sweep = 0.0

    def tidy(self) -> float | None:
        """Do one batch of work, and return a pause of 0 if more is waiting."""
        if self.prune():
            return 0
        # This is skipped at the start: after a long outage, the process that knows a task may start a moment later.
        if self._has_run and self.fail_unknown():
            return 0
        self._store.write(counters.tidy)
        self._store.write(activity.sample)
        self._store.cache.drop_expired()
        self._has_run = True
        return None

    def prune(self) -> bool:
        return self._store.write(lambda tx: retention.prune(tx, _BATCH)) >= _BATCH

    def fail_unknown(self) -> bool:
        return self._store.write(_fail_unknown) >= _BATCH

    def sweep(self) -> None:
        """Delete the files in the trash. At the start and each hour, look again for what lost workers wrote later.

        New trash goes first, so that its files are deleted even by a process that ends during the second look.
        """
        faults = self._sweep_all(swept=False)
        if time.monotonic() >= self._next_full_sweep:
            faults += self._sweep_all(swept=True)
            self._next_full_sweep = time.monotonic() + _FULL_SWEEP_EVERY
        if faults:
            raise faults[0]

    def _sweep_all(self, swept: bool) -> list[Unavailable]:
        """Each process takes the notes in an order of its own, so that several share the work and do not repeat it."""
        after, faults = "", []
        while ids := trash.note_ids(self._store, after, _NOTES_SHUFFLED, swept=swept):
            after = ids[-1]
            random.SystemRandom().shuffle(ids)  # uWSGI's workers would all draw the same from the usual generator.
            for start in range(0, len(ids), _NOTES_AT_ONCE):
                faults += self._sweep_notes(trash.notes(self._store, ids[start : start + _NOTES_AT_ONCE], swept=swept))
        return faults

    def _sweep_notes(self, notes: list[trash.Note]) -> list[Unavailable]:
        """A file that cannot be deleted stays in the trash, and holds up no other."""
        swept, faults = [], []
        try:
            for note in notes:
                try:
                    for key in self._files.delete_trash(note):
                        log.info("deleted the file %s, which no job needs any longer", key)
                    swept.append(note)
                except Outage:
                    raise
                except Unavailable as fault:
                    faults.append(fault)
        finally:
            if swept:
                self._store.write(lambda tx: trash.mark_swept(tx, swept))
        return faults[:1]


def _fail_unknown(tx: Transaction) -> int:
    workers.forget_old(tx)
    known, failed = workers.recent_code(tx), follow_ups.give_up_unknown(tx, _BATCH)
    for waiting in waiting_kinds(tx):
        if waiting.kind and not any(code.can_run(waiting.kind) for code in known):
            stranded = "status = 'queued' AND stamp + 0 < ? AND due < ? AND kind || '' = ? ORDER BY stamp + 0 LIMIT ?"
            params = [tx.now - DAY, tx.now - DAY, waiting.text, _BATCH - failed]
            for job in select(tx, f"{stranded} {tx.database.skip_locked}", params):
                finish.fail(tx, job, _UNKNOWN_TASK)
                failed += 1
    return failed
