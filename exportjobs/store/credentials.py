"""API keys, which are stored hashed, and the service's own secrets."""

import hashlib
import secrets
import time
from datetime import datetime

from msgspec import Struct

from exportjobs.store.batch import Batch
from exportjobs.store.mirror import LAG
from exportjobs.store.record import to_datetime
from exportjobs.store.store import Store

_KEY_COLUMNS = "id, owner, admin, created, revoked"


class ApiKey(Struct, frozen=True):
    id: str  # the key's first characters
    owner: str
    admin: bool
    created_at: datetime
    revoked_at: datetime | None


def create_key(store: Store, owner: str, admin: bool = False, only_first: bool = False) -> str | None:
    """Make a key and return it, for the only time. With `only_first`, make none if there has ever been one."""
    key_id = f"ej_{secrets.token_hex(4)}"
    key = f"{key_id}_{secrets.token_hex(24)}"

    def insert(batch: Batch) -> str | None:
        if only_first and batch.run("SELECT 1 FROM exportjobs_keys LIMIT 1"):
            return None
        row = [key_id, _hash(key), owner, int(admin), batch.micros]
        batch.run("INSERT INTO exportjobs_keys (id, hash, owner, admin, created) VALUES (?, ?, ?, ?, ?)", row)
        return key

    return store.write(insert)


def find_key(store: Store, key: str) -> ApiKey | None:
    """The key's holder, unless it is unknown or revoked."""
    digest = _hash(key)

    def read() -> ApiKey | None:
        rows = store.run(f"SELECT {_KEY_COLUMNS} FROM exportjobs_keys WHERE hash = ? AND revoked IS NULL", [digest])
        return _key(*rows[0]) if rows else None

    return store.remember(("key", digest), read)


def list_keys(store: Store) -> list[ApiKey]:
    return [_key(*row) for row in store.run(f"SELECT {_KEY_COLUMNS} FROM exportjobs_keys ORDER BY created, id")]


def revoke_key(store: Store, key_id: str) -> None:
    statement = "UPDATE exportjobs_keys SET revoked = ? WHERE id = ? AND revoked IS NULL"
    store.write(lambda batch: batch.rewrite(statement, [batch.micros, key_id]))
    time.sleep(LAG)  # after which no process trusts what it remembers


def secret(store: Store, name: str) -> str:
    """32 random bytes as hex, made at first use and the same in every process."""

    def read() -> str:
        select = "SELECT value FROM exportjobs_secrets WHERE name = ?"
        insert = "INSERT INTO exportjobs_secrets VALUES (?, ?) ON CONFLICT (name) DO NOTHING"
        while not (rows := store.run(select, [name])):
            store.write(lambda batch: batch.run(insert, [name, secrets.token_hex(32)]))
        return str(rows[0][0])

    return store.remember(("secret", name), read)


def rotate_secret(store: Store, name: str) -> None:
    store.write(lambda batch: batch.rewrite("DELETE FROM exportjobs_secrets WHERE name = ?", [name]))
    time.sleep(LAG)


def _hash(key: str) -> str:
    # A key is 192 random bits, so a slow hash would add nothing.
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def _key(key_id: str, owner: str, admin: int, created: int, revoked: int | None) -> ApiKey:
    return ApiKey(key_id, owner, bool(admin), to_datetime(created), to_datetime(revoked) if revoked else None)
