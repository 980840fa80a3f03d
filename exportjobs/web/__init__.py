"""The HTTP API, as a plain Werkzeug application."""

from exportjobs.web.app import App, create_app
from exportjobs.web.auth import Caller, api_keys, open_access
from exportjobs.web.site import Site

__all__ = ["App", "Caller", "Site", "api_keys", "create_app", "open_access"]
