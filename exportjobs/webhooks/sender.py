"""The sender of webhooks and caller of hooks: one thread deals with the store, and each attempt has one of its own."""

import contextlib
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
from exportjobs.webhooks.deliver import deliver
from exportjobs.webhooks.guard import Guard

_POLL_EVERY = 0.5  # seconds between polls for retries, and for what other processes have left
_SHUTDOWN_WAIT = 1  # seconds that a shutdown waits for receivers


class _Attempt(threading.Thread):
    def __init__(self, claimed: Claimed, send: Callable[[], DeliveryResult], when_done: Callable[[], None]) -> None:
        super().__init__(name="exportjobs-delivery", daemon=True)
        self.claimed, self.receiver = claimed, Receiver.of(claimed.owed)
        self.renewed_at = time.monotonic()
        self.result: DeliveryResult | None = None
        self._send, self._when_done = send, when_done

    def run(self) -> None:
        self.result = self._send()
        self._when_done()


class Sender:
    def __init__(self, store: Store, guard: Guard, registry: Registry, log: DeferredLog) -> None:
        self.loop = Loop("deliveries", _POLL_EVERY, self._step, log)
        self._store, self._guard, self._registry = store, guard, registry
        self._backlog = Backlog()
        self._attempts: list[_Attempt] = []
        self._has_new_deliveries = False
        self._next_poll = self._earliest_poll = 0.0

    def wake(self) -> None:
        """A commit of this process has added deliveries, which should go at once."""
        self._has_new_deliveries = True
        self.loop.wake()

    def finish(self, deadline: float) -> None:
        """Stop, after a short wait for what is under way. The rest stays in the store."""
        deadline = min(deadline, time.monotonic() + _SHUTDOWN_WAIT)
        self.loop.end()
        self.loop.join(deadline - time.monotonic())
        self._earliest_poll = 0
        with contextlib.suppress(Unavailable, RuntimeError):  # An interpreter that is exiting starts no thread.
            while (self._has_new_deliveries or self._backlog.items or self._attempts) and time.monotonic() < deadline:
                self._step()
                time.sleep(0.01)

    def _step(self) -> float | None:
        """In one commit, report on the attempts under way and claim the next."""
        self._poll()
        ended = {attempt: attempt.result for attempt in self._attempts if attempt.result}
        under_way = [attempt for attempt in self._attempts if attempt not in ended]
        renew_before = time.monotonic() - 0.3 * deliveries.LEASE / SECOND
        to_renew = [attempt for attempt in under_way if attempt.renewed_at < renew_before]
        wanted = self._backlog.take([attempt.receiver for attempt in under_way])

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
        if len(claims) < len(wanted):
            return 0
        if self._has_new_deliveries:
            return min(max(self._earliest_poll - time.monotonic(), 0), _POLL_EVERY)
        return None

    def _start(self, claimed: Claimed) -> None:
        attempt = _Attempt(
            claimed, lambda: deliver(claimed.owed, self._store, self._guard, self._registry), self.loop.wake
        )
        attempt.start()
        self._attempts.append(attempt)

    def _poll(self) -> None:
        began = time.monotonic()
        if began >= self._earliest_poll and (self._has_new_deliveries or began >= self._next_poll):
            self._has_new_deliveries = False
            for owed in deliveries.due(self._store, list(self._registry.hooks)):
                self._backlog.add(owed)
            # A long backlog is slow to read, so reading it gets a tenth of the time at most.
            self._earliest_poll = began + min(10 * (time.monotonic() - began), 5)
            self._next_poll = began + _POLL_EVERY
