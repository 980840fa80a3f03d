"""The files that no job needs any longer. Nothing else is ever deleted from the results.

A note is made in the transaction that makes a file dead, so no crash can lose track of one.
"""

from collections.abc import Collection
from typing import NamedTuple

import msgspec

from exportjobs.store.clock import DAY
from exportjobs.store.rows import JobRow, new_id, to_json
from exportjobs.store.transaction import Reader, Transaction


class Note(NamedTuple):
    id: str
    job_id: str
    token: int | None  # the claim whose files are to be deleted, except those that the job's row names
    keys: list[str]


def add_keys(tx: Transaction, job_id: str, keys: Collection[str]) -> None:
    if keys:
        _add(tx, job_id, None, keys, tx.now)


def add_attempt(tx: Transaction, claim: JobRow, *, may_be_alive: bool) -> None:
    """An abandoned attempt may still write files, so its row in the trash is kept for a day and swept again."""
    _add(tx, claim.id, claim.token, (), tx.now + DAY * may_be_alive)


def forget_attempts(tx: Transaction, job_id: str) -> None:
    """Leave whatever the job's ended attempts wrote in the results."""
    tx.send("DELETE FROM exportjobs_trash WHERE job_id = ? AND token IS NOT NULL", [job_id])


def note_ids(reader: Reader, after: str, limit: int, *, swept: bool) -> list[str]:
    statement = "SELECT id FROM exportjobs_trash WHERE id > ? AND swept = ? ORDER BY id LIMIT ?"
    return [note_id for (note_id,) in reader.run(statement, [after, int(swept), limit])]


def notes(reader: Reader, ids: Collection[str], *, swept: bool) -> list[Note]:
    statement = f"SELECT id, job_id, token, keys FROM exportjobs_trash WHERE id {reader.database.among} AND swept = ?"
    rows = reader.run(statement, [reader.database.many(ids), int(swept)])
    return [Note(note_id, job_id, token, msgspec.json.decode(keys)) for note_id, job_id, token, keys in rows]


def mark_swept(tx: Transaction, swept: Collection[Note]) -> None:
    # Another process may be sweeping the same notes.
    ours = f"id IN (SELECT id FROM exportjobs_trash WHERE id {tx.database.among} {tx.database.skip_locked})"
    ids = tx.database.many(note.id for note in swept)
    tx.send(f"DELETE FROM exportjobs_trash WHERE {ours} AND keep_until <= ?", [ids, tx.now])
    tx.send(f"UPDATE exportjobs_trash SET swept = 1 WHERE {ours}", [ids])


def _add(tx: Transaction, job_id: str, token: int | None, keys: Collection[str], keep_until: int) -> None:
    note_id = new_id(tx.next_stamp())
    tx.insert("trash", id=note_id, job_id=job_id, token=token, keys=to_json(sorted(keys)), keep_until=keep_until)
    tx.added_trash = True
