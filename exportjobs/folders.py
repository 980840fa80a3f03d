"""The folder that relative settings start from, so that a program finds its store from any working directory."""

import os
import sys
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from exportjobs.errors import ConfigError


def starting_folder(data_in: Callable[[Path], Path | None]) -> Path:
    """Choose between the working directory and the program's own folder, by which of them has the data.

    `data_in` gives the store's file, or else the results' folder, for settings that start from a folder. New data goes
    in a Django project's folder, and for any other program in the working directory.
    """
    here, project = Path(), _django_project()
    home = project or _script_folder() or here
    ours, theirs = data_in(here), data_in(home)
    if ours is None or theirs is None or ours.resolve() == theirs.resolve():
        return here
    if os.path.exists(ours) and os.path.exists(theirs):
        cure = "remove the one that is not in use, or give store and results absolute paths"
        raise ConfigError(f"this program could mean {ours} or {theirs}; {cure}")
    if os.path.exists(theirs) or (project and os.access(project, os.W_OK) and not os.path.exists(ours)):
        return home
    return here


def _django_project() -> Path | None:
    """The folder that holds the package of Django's settings, where `manage.py` usually is."""
    package = os.environ.get("DJANGO_SETTINGS_MODULE", "").partition(".")[0]
    spec = find_spec(package) if package and package != "__main__" and "django" in sys.modules else None
    places = list(spec.submodule_search_locations or [spec.origin or ""]) if spec else []
    if not (places and places[0]):
        return None
    folder = Path(places[0]).parent
    return None if folder.name in ("site-packages", "dist-packages") else folder


def _script_folder() -> Path | None:
    """Python puts a script's folder first on its path, as `flask --app` does. So does pytest, which is no program."""
    return Path(sys.path[0]) if sys.path and "pytest" not in sys.modules else None
