"""Which follow-ups the service can run, as its processes have announced.

A handler is remembered for a day after its last process has gone. So a job owes a hook even while the process that has
the hook is restarting.
"""

from collections.abc import Collection

from exportjobs.job import HOOK
from exportjobs.store.clock import DAY, SECOND
from exportjobs.store.transaction import Reader, Transaction

Key = tuple[str, str]  # a kind of follow-up, and a name

ANNOUNCE_EVERY = 60 * SECOND


def announce(tx: Transaction, keys: Collection[Key]) -> None:
    seen = last_seen(tx)
    for key in sorted(keys):
        if key not in seen or abs(tx.now - seen[key]) > ANNOUNCE_EVERY / 2:
            tx.send(
                "INSERT INTO exportjobs_handlers VALUES (?, ?, ?) ON CONFLICT (kind, name) DO UPDATE SET seen = ?",
                [*key, tx.now, tx.now],
            )


def last_seen(reader: Reader) -> dict[Key, int]:
    return {(kind, name): seen for kind, name, seen in reader.run("SELECT kind, name, seen FROM exportjobs_handlers")}


def hook_names(reader: Reader) -> list[str]:
    return [name for (name,) in reader.run("SELECT name FROM exportjobs_handlers WHERE kind = ?", [HOOK])]


def forget_old(tx: Transaction) -> None:
    tx.send("DELETE FROM exportjobs_handlers WHERE seen < ?", [tx.now - DAY])
