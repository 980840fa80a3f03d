"""What the mounts share: handing a host's request to the API, and asking the host whose it is."""

import inspect
from collections.abc import Callable, Mapping
from types import NoneType
from typing import Any
from uuid import UUID

from werkzeug.wrappers import Request, Response

from exportjobs.errors import ConfigError
from exportjobs.manager import Manager
from exportjobs.web import Site, create_app
from exportjobs.web.replies import Reply
from exportjobs.web.routes.table import ROUTES

OwnerFunction = Callable[[Any], object] | Callable[[], object]
HostSite = Site | Callable[[Any], Site]  # The function takes the host's own request.

# The first segments of our paths. A mount takes no others, so it can share a prefix with the host's own pages.
SECTIONS = sorted({route.path.split("/")[1] for route in ROUTES} - {""})

_HOST_REQUEST = "exportjobs.host_request"
_NOBODY = ("", "None", "AnonymousUser")  # what `user.username`, `str(user.pk)` and `str(user)` give for a visitor


def asker(owner: OwnerFunction) -> Callable[[Any], Any]:
    """Make `owner=` into a function from the host's request to what `auth` returns."""
    if not callable(owner):
        raise ConfigError("owner must be a function from the request to its owner, or to None for nobody")
    function: Callable[..., object] = owner
    takes_request = bool(inspect.signature(function).parameters)

    def ask(request: Any) -> Any:
        try:
            answer = function(request) if takes_request else function()
        except AttributeError as error:
            if error.name and _nobody(error.obj):  # as in `request.user.team_id`, or `g.user.id`
                return None
            raise
        if _nobody(answer) or answer in _NOBODY:
            return None
        return str(answer) if isinstance(answer, UUID) else answer

    return ask


class Mount:
    def __init__(self, jobs: Manager, ask: Callable[[Any], Any], site: HostSite | None = None) -> None:
        self.app = create_app(
            jobs,
            auth=lambda request: ask(request.environ[_HOST_REQUEST]),
            site=(lambda request: site(request.environ[_HOST_REQUEST])) if callable(site) else site,
        )

    def respond(self, host_request: object, environ: Mapping[str, Any], whole_path: str, path: str) -> Response:
        """Answer a request for `whole_path`, whose end, `path`, is what follows the mount's prefix and its slash."""
        parts = {"SCRIPT_NAME": whole_path.removesuffix(path).rstrip("/"), "PATH_INFO": f"/{path}"}
        as_wsgi = {name: text.encode(errors="replace").decode("latin-1") for name, text in parts.items()}
        reply = self.app.respond(Request({**environ, **as_wsgi, _HOST_REQUEST: host_request}, populate_request=False))
        response = Response(reply.body, reply.status_code, reply.headers) if isinstance(reply, Reply) else reply
        response.autocorrect_location_header = False  # Werkzeug 2.0 would make `Location` absolute.
        if response.status_code == 304:  # Werkzeug drops the body only as it sends a reply, and here the host sends it.
            response.set_data(b"")
        return response


def _nobody(user: object) -> bool:
    """None, perhaps behind a lazy object or a proxy, or what Django and Flask-Login stand in for a visitor."""
    return isinstance(user, NoneType) or getattr(user, "is_anonymous", None) is True
