"""Which manager a command works on."""

import functools
import os
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import click

from exportjobs import hosts
from exportjobs.cli import at_most_one, config
from exportjobs.contrib.django.project import set_up_project
from exportjobs.contrib.wsgi import Background
from exportjobs.errors import ConfigError, unknown
from exportjobs.manager import Manager
from exportjobs.store.migrations import VERSIONS
from exportjobs.web import App

config_option = click.option("--config", "config_path", type=Path, metavar="FILE", help="A TOML file of settings.")
app_option = click.option("--app", metavar="MODULE:NAME", help="A Manager, or what create_app returned.")


def import_app(spec: str) -> Manager | App:
    module_name, _, name = spec.partition(":")
    if not (module_name and name):
        raise ConfigError(f"--app must be MODULE:NAME, such as myproject.exports:jobs, not {spec!r}")
    sys.path.insert(0, os.getcwd())
    set_up_project()
    try:
        module = import_module(module_name)
    except ModuleNotFoundError as error:
        if not f"{module_name}.".startswith(f"{error.name}."):
            raise
        raise ConfigError(f"--app: no module {module_name!r} in {os.getcwd()} or on the Python path") from None
    fitting = {name: value for name, value in vars(module).items() if type(value) in (Manager, App)}
    found = getattr(module, name, None)
    if isinstance(found, Background):
        return found.jobs
    if not isinstance(found, Manager | App):
        raise ConfigError(f"--app: {module_name} has {unknown('Manager or create_app result', name, fitting)}")
    return found


def load_manager(config_path: Path | None, app: str | None, store: str | None = None) -> Manager:
    at_most_one(config=config_path, app=app, store=store)
    if config_path:
        return config.load(config_path)[0]
    if app:
        found = import_app(app)
        return found.jobs if isinstance(found, App) else found
    return Manager(store=store) if store else Manager()


def on_store(command: Callable[..., None]) -> Callable[..., None]:
    """Give a command `--config`, `--app` and `--store`, and the manager that they name as its first argument."""

    @config_option
    @app_option
    @click.option("--store", metavar="URL", help="The job store.")
    @functools.wraps(command)
    def with_manager(config_path: Path | None, app: str | None, store: str | None, **options: Any) -> None:
        with hosts.ignoring_starts():  # A start would migrate the store, and run its jobs in this short-lived process.
            manager = load_manager(config_path, app, store)
        command(manager, **options)

    return with_manager


def existing(jobs: Manager, may_migrate: bool = False) -> Manager:
    """Refuse a store that is not there, so that a mistyped name does not make an empty one.

    Refuse an older release's store too, since using it would migrate it, and that release may still be running on it.
    """
    if not (version := jobs.store.version()):
        raise ConfigError(f"there is no job store in {store_place(jobs)}; name yours with --config, --app or --store")
    if version < len(VERSIONS) and not may_migrate:
        raise ConfigError(
            f"the store has schema version {version}, and this exportjobs needs {len(VERSIONS)}. Use the release that"
            " the service runs; or to upgrade, stop the service and run `exportjobs migrate`"
        )
    return jobs


def store_place(jobs: Manager) -> str:
    """Name the store for a message. This is never its URL, which may hold a password."""
    return str(jobs.store.database.path or "that database")


def data_folder(jobs: Manager) -> Path:
    """The folder beside the store or the results, for the commands' own files. It is made if need be."""
    place = jobs.store.database.path or jobs.files.results.path
    folder = place.parent if place else Path("exportjobs-data").absolute()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder
