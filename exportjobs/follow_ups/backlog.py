"""Which follow-ups start next. Those of one owner to one receiver form a queue, and the queues take turns."""

from collections import Counter, deque
from collections.abc import Iterable
from typing import NamedTuple

from exportjobs.store.follow_ups import Owed

PER_ROUTE = 8  # attempts under way in one process
MOST_HELD = 10_000  # in one queue; the rest wait in the store until it is read again


class Route(NamedTuple):
    """Whose follow-up goes where. Each kind has places of its own, `places` in all."""

    kind: str
    places: int
    owner: str
    receiver: str


class _Places:
    """Counts the attempts under way, and says who may start another.

    A share is measured against the places that are still free, so however many receivers hang, they leave some room.
    One owner or one receiver can hold half of all places, but only a quarter through routes that already have one.
    """

    def __init__(self, under_way: Iterable[Route]) -> None:
        self._held: Counter[object] = Counter()
        for route in under_way:
            self.take(route)

    def take(self, route: Route) -> None:
        self._held.update(_holders(route))

    def has_room(self, route: Route) -> bool:
        by_route, by_owner, by_receiver, by_kind = (self._held[holder] for holder in _holders(route))
        held, free = max(by_owner, by_receiver), route.places - by_kind
        return held < free if by_route == 0 else by_route < PER_ROUTE and 3 * held < free


def _holders(route: Route) -> tuple[object, ...]:
    return route, (route.kind, "owner", route.owner), (route.kind, "receiver", route.receiver), route.kind


class Backlog:
    def __init__(self) -> None:
        self.items: set[Owed] = set()
        self._queues: dict[Route, deque[Owed]] = {}

    def add(self, owed: Owed, route: Route) -> None:
        if owed not in self.items and len(waiting := self._queues.setdefault(route, deque())) < MOST_HELD:
            waiting.append(owed)
            self.items.add(owed)

    def take(self, under_way: Iterable[Route]) -> list[Owed]:
        """Remove the follow-ups that there is room to start. A queue that has had a turn goes to the back."""
        places, turns, taken = _Places(under_way), deque(self._queues), []
        while turns:
            if places.has_room(route := turns.popleft()):
                places.take(route)
                waiting = self._queues.pop(route)
                taken.append(waiting.popleft())
                if waiting:
                    self._queues[route] = waiting
                    turns.append(route)
        self.items.difference_update(taken)
        return taken
