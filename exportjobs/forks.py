"""Fork hooks that last only as long as the object whose methods they are."""

import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

# Not `weakref.WeakMethod`, whose own callback can print a traceback as the interpreter exits.
_hooks: dict[str, dict[weakref.ref[Any], Callable[[Any], None]]] = {"before": {}, "in_parent": {}, "in_child": {}}


def on_fork(**methods: Any) -> None:
    """Call bound methods `before` each fork, and after it `in_parent` and `in_child`: one an object for each."""
    for moment, method in methods.items():
        _hooks[moment][weakref.ref(method.__self__, _hooks[moment].pop)] = method.__func__


def _run(moment: str) -> None:
    for reference, function in _hooks[moment].copy().items():
        if (owner := reference()) is not None:
            function(owner)


os.register_at_fork(
    before=lambda: _run("before"), after_in_parent=lambda: _run("in_parent"), after_in_child=lambda: _run("in_child")
)
# Registered last, so held around the hooks: two threads that fork at once would each wait for what the other gathered.
_forking = threading.Lock()
os.register_at_fork(before=_forking.acquire, after_in_parent=_forking.release, after_in_child=_forking.release)
