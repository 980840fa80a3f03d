"""exportjobs in a Django project."""

from exportjobs.contrib.django.admin.action import export_action
from exportjobs.contrib.django.dataset import QuerySetDataset
from exportjobs.contrib.django.mount import urls

__all__ = ["QuerySetDataset", "export_action", "urls"]
