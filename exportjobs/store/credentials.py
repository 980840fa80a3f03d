"""API keys, which are stored hashed, and the service's own secrets."""

import hashlib
import secrets
import time
from datetime import datetime

from msgspec import Struct

from exportjobs.store.cache import LAG
from exportjobs.store.clock import to_datetime, to_optional_datetime
from exportjobs.store.store import Store
from exportjobs.store.transaction import Transaction

FILES = "files"  # the secret from which the keys of this store's files take their prefix
CONTEXTS = "contexts"  # the secret that hides a job's trusted context in an incremental export's cursor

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

    def insert(tx: Transaction) -> str | None:
        tx.lock("keys")
        if only_first and tx.run("SELECT 1 FROM exportjobs_keys LIMIT 1"):
            return None
        row = [key_id, _hash(key), owner, int(admin), tx.now]
        tx.send("INSERT INTO exportjobs_keys (id, hash, owner, admin, created) VALUES (?, ?, ?, ?, ?)", row)
        return key

    return store.write(insert)


def find_key(store: Store, key: str) -> ApiKey | None:
    """The key's holder, unless it is unknown or revoked."""
    digest = _hash(key)

    def read() -> ApiKey | None:
        rows = store.run(f"SELECT {_KEY_COLUMNS} FROM exportjobs_keys WHERE hash = ? AND revoked IS NULL", [digest])
        return _key(*rows[0]) if rows else None

    return store.cache.get(("key", digest), read)


def list_keys(store: Store) -> list[ApiKey]:
    return [_key(*row) for row in store.run(f"SELECT {_KEY_COLUMNS} FROM exportjobs_keys ORDER BY created, id")]


def revoke_key(store: Store, key_id: str) -> None:
    _revoke(
        store, f"UPDATE exportjobs_keys SET revoked = {store.database.clock} WHERE id = ? AND revoked IS NULL", key_id
    )


def secret(store: Store, name: str) -> str:
    """32 random bytes as hex, made at first use and the same in every process."""

    def read() -> str:
        select = "SELECT value FROM exportjobs_secrets WHERE name = ?"
        insert = "INSERT INTO exportjobs_secrets VALUES (?, ?) ON CONFLICT (name) DO NOTHING"
        while not (rows := store.run(select, [name])):
            store.write(lambda tx: tx.send(insert, [name, secrets.token_hex(32)]))
        return str(rows[0][0])

    return store.cache.get(("secret", name), read)


def rotate_secret(store: Store, name: str) -> None:
    _revoke(store, "DELETE FROM exportjobs_secrets WHERE name = ?", name)


def revoke_all(store: Store) -> None:
    """Revoke every key, and replace every secret that grants a right."""
    _revoke(store, f"UPDATE exportjobs_keys SET revoked = {store.database.clock} WHERE revoked IS NULL")
    _revoke(store, "DELETE FROM exportjobs_secrets WHERE name NOT IN (?, ?)", FILES, CONTEXTS)


def _revoke(store: Store, statement: str, *params: str) -> None:
    store.write(lambda tx: tx.send(statement, params))
    time.sleep(LAG)  # After this, no process has the old row in its cache.


def _hash(key: str) -> str:
    # A key is 192 random bits, so a slow hash would add nothing.
    return hashlib.sha256(key.encode(errors="replace")).hexdigest()


def _key(key_id: str, owner: str, admin: int, created: int, revoked: int | None) -> ApiKey:
    return ApiKey(key_id, owner, bool(admin), to_datetime(created), to_optional_datetime(revoked))
