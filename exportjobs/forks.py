"""Fork hooks that last only as long as the object whose methods they are."""

import os
import weakref
from collections.abc import Callable

_hooks: dict[str, list[weakref.WeakMethod[Callable[[], None]]]] = {"before": [], "in_parent": [], "in_child": []}


def on_fork(**methods: Callable[[], None]) -> None:
    """Call bound methods `before` each fork, and after it `in_parent` and `in_child`."""
    for moment, method in methods.items():
        _hooks[moment].append(weakref.WeakMethod(method, _hooks[moment].remove))


def _run(moment: str) -> None:
    for reference in list(_hooks[moment]):
        if method := reference():
            method()


os.register_at_fork(
    before=lambda: _run("before"), after_in_parent=lambda: _run("in_parent"), after_in_child=lambda: _run("in_child")
)
