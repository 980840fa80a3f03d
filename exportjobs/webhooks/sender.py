"""The sender of webhooks and caller of hooks: one thread deals with the store, and each attempt has one of its own."""

import contextlib
import logging
import threading
import time
from collections.abc import Callable

from exportjobs.errors import Unavailable
from exportjobs.store import Store, Transaction, deliveries
from exportjobs.store.clock import SECOND
from exportjobs.store.deliveries import Claimed, DeliveryResult
from exportjobs.tasks.registry import Registry
from exportjobs.upkeep.log import DeferredLog
from exportjobs.upkeep.loop import Loop
from exportjobs.webhooks.backlog import Backlog, Receiver
from exportjobs.webhooks.deliver import deliver, name_of
from exportjobs.webhooks.guard import Guard

_POLL_EVERY = 0.5  # seconds between polls for retries, and for what other processes have left
_SHUTDOWN_WAIT = 1  # seconds that a shutdown waits for receivers
_PAGE = 2000  # deliveries that are read in one step, so that leases are renewed on time
_CALL_TIMEOUT = 600  # seconds after which an attempt has failed, though its thread cannot be stopped
_SPARE_THREADS = 64  # Past this many, a stuck thread keeps its place in its receiver's share.


class _Attempt(threading.Thread):
    def __init__(self, claimed: Claimed, send: Callable[[], DeliveryResult], when_done: Callable[[], None]) -> None:
        super().__init__(name="exportjobs-delivery", daemon=True)
        self.claimed, self.receiver = claimed, Receiver.of(claimed.owed)
        self.began = self.renewed_at = time.monotonic()
        self.result: DeliveryResult | None = None
        self._send, self._when_done = send, when_done

    def run(self) -> None:
        self.result = self._send()
        self._when_done()


class Sender:
    def __init__(self, store: Store, guard: Guard, registry: Registry, log: DeferredLog) -> None:
        self.loop = Loop("deliveries", _POLL_EVERY, self._step, log)
        self._store, self._guard, self._registry, self._log = store, guard, registry, log
        self._backlog = Backlog()
        self._attempts: list[_Attempt] = []
        self._stuck: list[_Attempt] = []
        self._has_new_deliveries = False
        self._next_poll = self._next_pass = 0.0
        self._is_in_pass = False  # whether it is reading through all that is due
        self._read_until = -1

    def wake(self) -> None:
        """A commit of this process has added deliveries, which should go at once."""
        self._has_new_deliveries = True
        self.loop.wake()

    def finish(self, deadline: float) -> None:
        """Stop, after a short wait for what is under way. The rest stays in the store."""
        deadline = min(deadline, time.monotonic() + _SHUTDOWN_WAIT)
        self.loop.end()
        self.loop.join(deadline - time.monotonic())
        self._next_pass = 0
        with contextlib.suppress(Unavailable, RuntimeError):  # An interpreter that is exiting starts no thread.
            while (self._has_new_deliveries or self._backlog.items or self._attempts) and time.monotonic() < deadline:
                self._step()
                time.sleep(0.01)

    def _step(self) -> float | None:
        """In one commit, report on the attempts under way and claim the next."""
        self._poll()
        self._give_up_overdue()
        ended = {attempt: attempt.result for attempt in self._attempts if attempt.result}
        under_way = [attempt for attempt in self._attempts if attempt not in ended]
        renew_before = time.monotonic() - 0.3 * deliveries.LEASE / SECOND
        to_renew = [attempt for attempt in under_way if attempt.renewed_at < renew_before]
        wanted = self._backlog.take([attempt.receiver for attempt in under_way + self._stuck[_SPARE_THREADS:]])

        def write(tx: Transaction) -> list[Claimed]:
            for attempt, result in ended.items():
                deliveries.report(tx, attempt.claimed, result)
            for attempt in to_renew:
                deliveries.renew(tx, attempt.claimed)
            return [claimed for owed in wanted if (claimed := deliveries.claim(tx, owed))]

        claims = self._store.write(write) if ended or to_renew or wanted else []
        self._attempts = under_way
        for attempt in to_renew:
            attempt.renewed_at = time.monotonic()
        for claimed in claims:
            self._start(claimed)
        return 0 if len(claims) < len(wanted) or self._has_new_deliveries else None

    def _give_up_overdue(self) -> None:
        self._stuck = [attempt for attempt in self._stuck if attempt.is_alive()]
        for attempt in self._attempts:
            if not attempt.result and time.monotonic() >= attempt.began + _CALL_TIMEOUT:
                error, owed = f"it did not return within {_CALL_TIMEOUT:g} seconds", attempt.claimed.owed
                self._log.add(logging.ERROR, "%s of %s failed: %s", name_of(owed), owed.job_id, error)
                attempt.result = DeliveryResult(error)
                self._stuck.append(attempt)

    def _start(self, claimed: Claimed) -> None:
        attempt = _Attempt(
            claimed, lambda: deliver(claimed.owed, self._store, self._guard, self._registry), self.loop.wake
        )
        attempt.start()
        self._attempts.append(attempt)

    def _poll(self) -> None:
        """Read the next page. Going back to the start of a long backlog is slow, so that gets a tenth of the time."""
        began = time.monotonic()
        if not self._has_new_deliveries and began < self._next_poll:
            return
        if not self._is_in_pass and began >= self._next_pass:
            self._is_in_pass, self._read_until, self._next_pass = True, -1, began
        self._has_new_deliveries = False
        page = deliveries.due(self._store, list(self._registry.hooks), self._read_until, _PAGE)
        for owed in page:
            self._backlog.add(owed)
        self._read_until = max(page.values(), default=self._read_until)
        self._next_poll = began + _POLL_EVERY
        if self._is_in_pass:
            self._next_pass += 10 * (time.monotonic() - began)
        if len(page) >= _PAGE:
            self._has_new_deliveries = True
        else:
            self._is_in_pass = False
