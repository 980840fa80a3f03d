import os
from importlib import import_module

from django.core.wsgi import get_wsgi_application

os.environ.setdefault("DJANGO_SETTINGS_MODULE", "shop.settings")
application = get_wsgi_application()
import_module("shop.urls")  # Django would wait for the first request, and so would jobs left from before a restart
