"""The sender: one thread that deals with the store, and one for each attempt while it lasts."""

import contextlib
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable

from exportjobs.errors import Unavailable
from exportjobs.store import Batch, Record, Store
from exportjobs.upkeep.ticker import Ticker
from exportjobs.webhooks import message, outbox
from exportjobs.webhooks.guard import Guard, Target
from exportjobs.webhooks.lines import Lines, Receiver
from exportjobs.webhooks.outbox import Outcome

_LOOK_EVERY = 0.5  # seconds between looks for retries, and for what other processes have left
_PAGE = 100
_LAST_CHANCE = 1  # seconds that a shutdown waits for receivers

log = logging.getLogger("exportjobs")


class _Flight(threading.Thread):
    """One attempt at one delivery."""

    def __init__(self, job: Record, store: Store, guard: Guard, landed: Callable[[], None]) -> None:
        super().__init__(name="exportjobs-webhook", daemon=True)
        self.job, self.receiver = job, Receiver.of(job)
        self.outcome: Outcome | None = None
        self._store, self._guard, self._landed = store, guard, landed

    def run(self) -> None:
        job = self.job
        try:
            from exportjobs.webhooks.post import post  # only a service that sends webhooks loads TLS for them

            headers, body = message.signed(job, message.secret(self._store, job.owner))
            outcome = post(Target.parse(job.webhook_url), headers, body, self._guard)
        except Exception:
            log.exception("the webhook of %s could not be sent", job.id)
            outcome = Outcome("the service met an unexpected error; its log has it")
        if outcome.error:  # the rest of a URL is often a secret
            log.warning("the webhook of %s to %s failed: %s", job.id, self.receiver.host, outcome.error)
        self.outcome = outcome
        self._landed()


class Sender:
    def __init__(self, store: Store, guard: Guard) -> None:
        self.ticker = Ticker("webhooks", _LOOK_EVERY, self._turn)
        self._store, self._guard = store, guard
        self._heard: deque[Record] = deque()
        self._lines = Lines()
        self._flights: list[_Flight] = []
        self._next_look = 0.0

    def hear(self, moved: Iterable[Record]) -> None:
        """Take the jobs that a commit of this process has moved, so that their webhooks go at once."""
        for job in moved:
            if job.webhook and self.ticker.is_alive():
                self._heard.append(job)
                self.ticker.wake()

    def finish(self, deadline: float) -> None:
        """Stop, after a short wait for what is under way. The rest stays in the outbox."""
        deadline = min(deadline, time.monotonic() + _LAST_CHANCE)
        self.ticker.end()
        self.ticker.join(deadline - time.monotonic())
        with contextlib.suppress(Unavailable, RuntimeError):  # an interpreter that is exiting starts no thread
            while (self._heard or self._lines.ids or self._flights) and time.monotonic() < deadline:
                self._turn()
                time.sleep(0.01)

    def _turn(self) -> bool:
        """In one commit, report on the attempts under way and claim the next. Say whether to go again at once."""
        self._line_up()
        reports = {flight: flight.outcome for flight in self._flights}
        under_way = [flight for flight, outcome in reports.items() if outcome is None]
        wanted = self._lines.take([flight.receiver for flight in under_way])

        def change(batch: Batch) -> list[Record]:
            for flight, outcome in reports.items():
                outbox.report(batch, flight.job, outcome)
            return [job for job_id in wanted if (job := outbox.claim(batch, job_id))]

        claimed = self._store.write(change) if reports or wanted else []
        self._flights = under_way
        for job in claimed:
            flight = _Flight(job, self._store, self._guard, self.ticker.wake)
            flight.start()
            self._flights.append(flight)
        return len(claimed) < len(wanted)

    def _line_up(self) -> None:
        while self._heard:
            self._lines.add(self._heard.popleft())
        if (began := time.monotonic()) >= self._next_look:
            new = [job_id for job_id in outbox.due(self._store) if job_id not in self._lines.ids]
            self._next_look = began + min(max(_LOOK_EVERY, 20 * (time.monotonic() - began)), 5)  # a backlog is slow
            for start in range(0, len(new), _PAGE):
                for job in self._store.with_ids(new[start : start + _PAGE]):
                    self._lines.add(job)
