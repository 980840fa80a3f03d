"""Whose delivery goes next. Each receiver has a queue of its own and a share of the threads, as has each owner."""

from collections import Counter, deque
from collections.abc import Collection
from typing import NamedTuple, Self

from exportjobs.store.deliveries import WEBHOOK, Owed
from exportjobs.webhooks.guard import Endpoint

PER_RECEIVER, PER_OWNER, IN_ALL = 8, 64, 256  # attempts under way in one process
MOST_HELD = 10_000  # for one receiver; the rest wait in the store until it is read again


class Receiver(NamedTuple):
    """An owner's server, or a hook. Each hook counts as an owner of its own, so it takes no one else's share."""

    owner: object
    host: str
    port: int

    @classmethod
    def of(cls, owed: Owed) -> Self:
        if owed.hook != WEBHOOK:
            return cls((owed.hook,), owed.hook, 0)
        _, host, port = Endpoint.parse(owed.webhook_url)
        return cls(owed.owner, host, port)


class Backlog:
    def __init__(self) -> None:
        self.items: set[Owed] = set()
        self._queues: dict[Receiver, deque[Owed]] = {}

    def add(self, owed: Owed) -> None:
        if owed not in self.items:
            waiting = self._queues.setdefault(Receiver.of(owed), deque())
            if len(waiting) < MOST_HELD:
                waiting.append(owed)
                self.items.add(owed)

    def take(self, under_way: Collection[Receiver]) -> list[Owed]:
        """Remove the deliveries that there is room to send, and put their receivers at the back."""
        receivers, owners = Counter(under_way), Counter(receiver.owner for receiver in under_way)
        webhooks = sum(receiver.port > 0 for receiver in under_way)
        taken: list[Owed] = []
        for receiver, waiting in list(self._queues.items()):
            room = min(len(waiting), PER_RECEIVER - receivers[receiver], PER_OWNER - owners[receiver.owner])
            if receiver.port:  # Slow webhooks leave room for the hooks.
                room = min(room, IN_ALL - webhooks)
                webhooks += max(room, 0)
            if room > 0:
                taken += [waiting.popleft() for _ in range(room)]
                owners[receiver.owner] += room
                del self._queues[receiver]
                if waiting:
                    self._queues[receiver] = waiting
        self.items.difference_update(taken)
        return taken
