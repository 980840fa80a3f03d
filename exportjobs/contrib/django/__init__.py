"""exportjobs in a Django project."""

from exportjobs.contrib.django.mount import urls

__all__ = ["urls"]
