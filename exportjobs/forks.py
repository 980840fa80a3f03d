"""Hooks that run around a fork, for the objects and modules whose state a child must not inherit."""

import inspect
import os
import threading
import weakref
from collections.abc import Callable
from typing import Any

# Not `weakref.WeakMethod`, whose own callback can print a traceback as the interpreter exits.
_hooks: dict[str, dict[weakref.ref[Any], Callable[[Any], None]]] = {"before": {}, "in_parent": {}, "in_child": {}}


def on_fork(**hooks: Callable[[], object]) -> None:
    """Call functions `before` each fork, and after it `in_parent` and `in_child`.

    A hook does not keep its function alive, or a method's object. An object can have one method for each moment.
    """
    for moment, hook in hooks.items():
        owner, function = (hook.__self__, hook.__func__) if inspect.ismethod(hook) else (hook, lambda plain: plain())
        _hooks[moment][weakref.ref(owner, _hooks[moment].pop)] = function


def _run(moment: str) -> None:
    hooks = list(_hooks[moment].copy().items())
    for reference, function in reversed(hooks) if moment == "before" else hooks:  # the order that Python uses
        if (owner := reference()) is not None:
            function(owner)


os.register_at_fork(
    before=lambda: _run("before"), after_in_parent=lambda: _run("in_parent"), after_in_child=lambda: _run("in_child")
)
# This lock is registered last, so it is held around all the hooks. Without it, two threads that fork at once would each
# wait for the connections that the other's hook has taken.
_forking = threading.Lock()
os.register_at_fork(before=_forking.acquire, after_in_parent=_forking.release, after_in_child=_forking.release)
