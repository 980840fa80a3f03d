"""Keeping the jobs of a host's tests out of its real store."""

import os
import shutil
import sys
import tempfile
import threading
import weakref
from abc import ABC, abstractmethod
from collections.abc import Iterable
from typing import Any

from exportjobs.errors import ConfigError
from exportjobs.settings import Settings
from exportjobs.tasks import django


class Relocating(ABC):
    """The part of `Manager` that moves it to another store."""

    settings: Settings
    wrappers: list[Any]
    started: bool
    closing: threading.Event

    def relocate(self, store: str, results: str | os.PathLike[str]) -> None:
        """Use another store and another place for results. This is for tests, and for a manager that is not running."""
        if self.started and not self.closing.is_set():
            raise ConfigError("a manager that is running cannot move to another store; shut it down first")
        self.settings = self.settings.with_places(store, results)
        self._attach()

    @abstractmethod
    def shutdown(self, deadline: float | None = None) -> None: ...

    @abstractmethod
    def _attach(self) -> None: ...


class TestStore:
    def __init__(self, jobs: Relocating) -> None:
        self._jobs, self._real_store = weakref.proxy(jobs), jobs.settings.store
        self._moving = threading.Lock()

    @property
    def in_use(self) -> bool:
        """Whether the manager has left the store that its settings first named."""
        return bool(self._jobs.settings.store != self._real_store)

    def use_if_testing(self) -> None:
        """Under Django's test runner or a Flask app in testing, move the manager to a throwaway store for good."""
        if self.in_use or not (django.tests_are_running() or _flask_is_testing(self._jobs.wrappers)):
            return
        with self._moving:
            if not self.in_use:
                self._jobs.shutdown(0)
                folder = tempfile.mkdtemp(prefix="exportjobs-test-")
                weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
                self._jobs.relocate(f"sqlite:///{folder}/jobs.db", f"{folder}/results")


def _flask_is_testing(wrappers: Iterable[object]) -> bool:
    """`wrappers` are a manager's, among which the Flask mount keeps its app's `app_context`."""
    if "flask" not in sys.modules:
        return False
    import flask

    apps = [getattr(wrapper, "__self__", None) for wrapper in wrappers]
    if flask.has_app_context():
        apps.append(flask.current_app)
    return any(getattr(app, "testing", False) for app in apps)
