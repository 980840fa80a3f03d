"""Whose delivery goes next. Each receiver has a line of its own and a share of the threads, as has each owner."""

from collections import Counter, deque
from collections.abc import Collection
from typing import NamedTuple, Self

from exportjobs.store import Record
from exportjobs.webhooks.guard import Target

PER_RECEIVER, PER_OWNER, IN_ALL = 8, 64, 256  # attempts under way in one process


class Receiver(NamedTuple):
    owner: str | None
    host: str
    port: int

    @classmethod
    def of(cls, job: Record) -> Self:
        _, host, port = Target.parse(job.webhook_url)
        return cls(job.owner, host, port)


class Lines:
    def __init__(self) -> None:
        self.ids: set[str] = set()
        self._lines: dict[Receiver, deque[str]] = {}

    def add(self, job: Record) -> None:
        if job.id not in self.ids:
            self._lines.setdefault(Receiver.of(job), deque()).append(job.id)
            self.ids.add(job.id)

    def take(self, under_way: Collection[Receiver]) -> list[str]:
        """Remove the ids that there is room to send, and put their lines at the back."""
        receivers, owners = Counter(under_way), Counter(receiver.owner for receiver in under_way)
        taken: list[str] = []
        for receiver, line in list(self._lines.items()):
            shares = (PER_RECEIVER - receivers[receiver], PER_OWNER - owners[receiver.owner])
            if (room := min(len(line), *shares, IN_ALL - len(under_way) - len(taken))) > 0:
                taken += [line.popleft() for _ in range(room)]
                owners[receiver.owner] += room
                del self._lines[receiver]
                if line:
                    self._lines[receiver] = line
        self.ids.difference_update(taken)
        return taken
