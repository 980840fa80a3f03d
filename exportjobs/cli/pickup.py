"""The idempotency key by which `exportjobs export` continues the job of an earlier run that was interrupted."""

import hashlib
import json
import os
import secrets
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from exportjobs.client.files import held_beside
from exportjobs.client.parts import holder

# Seconds from the start of the first run, not of the latest, so that repeated reruns never save an old export.
KEY_LIFE = 3600


@contextmanager
def kept_key(target: Path, *bound_to: object) -> Iterator[str]:
    """Yield the key kept beside `target` if it is recent and was made for the same `bound_to`, or else a new one."""
    binding = hashlib.sha256(json.dumps(bound_to, default=str, sort_keys=True).encode()).hexdigest()
    with held_beside(target / binding[:16] if holder(target) == target else target, "key", 0o600) as file:
        kept_binding, _, key = file.read(200).decode(errors="replace").partition(" ")
        age = abs(time.time() - os.fstat(file.fileno()).st_mtime)
        if kept_binding != binding or len(key) != 32 or age > KEY_LIFE:
            key = secrets.token_hex(16)
            file.seek(0)
            file.truncate()
            file.write(f"{binding} {key}".encode())
            file.flush()
        yield key
