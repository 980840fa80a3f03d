"""exportjobs in a Django project."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from exportjobs.contrib.django.admin.action import export_action
    from exportjobs.contrib.django.dataset import QuerySetDataset
    from exportjobs.contrib.django.mount import urls
    from exportjobs.contrib.django.views import background, export

# These load on first use, since the core imports `jobs` and `project` from here in processes that may not have Django.
_HOMES = {
    "QuerySetDataset": "dataset",
    "export_action": "admin.action",
    "urls": "mount",
    "background": "views",
    "export": "views",
}

__all__ = ["QuerySetDataset", "background", "export", "export_action", "urls"]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
