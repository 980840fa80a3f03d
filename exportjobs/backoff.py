"""How long to wait before trying again."""

import random


def jittered(seconds: float) -> float:
    """Between half of `seconds` and all of it, so that things which failed together do not all try again together."""
    return random.uniform(0.5, 1) * seconds


def backoff(failures: int, first: float, longest: float) -> float:
    """The pause after that many failures in a row. It doubles from `first` up to `longest`, with jitter."""
    return jittered(min(first * (1 << min(failures - 1, 30)), longest))
