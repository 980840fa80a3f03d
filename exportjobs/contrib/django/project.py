"""Setting Django up for `--app`, as the project's own commands would."""

import contextlib
import io
import os
import runpy
import sys
from importlib import import_module
from pathlib import Path

_VARIABLE = "DJANGO_SETTINGS_MODULE"


def set_up_project() -> None:
    """Do nothing unless the working directory has Django's `manage.py`, or the environment names Django's settings."""
    manage = Path("manage.py").absolute()
    if manage.is_file() and _VARIABLE.encode() in manage.read_bytes():
        # It names the settings, and may extend the path or load a .env file. `version` is its most harmless command.
        arguments, sys.argv = sys.argv, [str(manage), "version"]
        try:
            with contextlib.redirect_stdout(io.StringIO()), contextlib.suppress(SystemExit):
                runpy.run_path(str(manage), run_name="__main__")
        finally:
            sys.argv = arguments
    if os.environ.get(_VARIABLE):
        import django
        from django.conf import settings

        django.setup()
        if urls := getattr(settings, "ROOT_URLCONF", None):  # It imports the modules that register the tasks.
            import_module(urls)
