"""Finding a host's keys in an OpenSSH `known_hosts` file.

paramiko's own reader fails on a file with a line that starts with `@`, knows no patterns, and keeps only one key of
each type for a host, although a server that is changing its key has two.
"""

import re
from pathlib import Path

from paramiko import HostKeys


def keys_of(path: Path, host: str, port: int) -> dict[str, str]:
    """Return the type of each of the host's keys, by its base64 text. Revoked keys and authorities are left out."""
    name = host if port == 22 else f"[{host}]:{port}"
    keys, revoked = {}, set()
    for line in path.read_text("utf-8-sig", errors="replace").splitlines():
        match line.split():
            case ["@revoked", _, _, key, *_]:
                revoked.add(key)
            case [patterns, kind, key, *_] if not patterns.startswith(("#", "@")) and _is_listed(name, patterns):
                keys[key] = kind
    return {key: kind for key, kind in keys.items() if key not in revoked}


def _is_listed(name: str, patterns: str) -> bool:
    """`patterns` is a hashed name, or a list in which `*` and `?` are wildcards and `!` excludes a host."""
    if patterns.startswith("|1|"):
        try:
            return HostKeys.hash_host(name, patterns) == patterns
        except (ValueError, AssertionError):  # The line is damaged.
            return False
    matching = [each for each in patterns.split(",") if re.fullmatch(_as_regex(each.removeprefix("!")), name, re.I)]
    return bool(matching) and not any(each.startswith("!") for each in matching)


def _as_regex(pattern: str) -> str:
    return re.escape(pattern).replace(r"\*", ".*").replace(r"\?", ".")
