"""The API below a prefix of a host's site, where the host's own request says who is calling."""

from collections.abc import Callable, Mapping
from typing import Any

from werkzeug.wrappers import Request, Response

from exportjobs.manager import Manager
from exportjobs.web.app import create_app
from exportjobs.web.call import Call
from exportjobs.web.replies import Reply
from exportjobs.web.route_table import ROUTES
from exportjobs.web.site import Site

HostSite = Site | Callable[[Any], Site]  # The function takes the host's own request.

# The first segments of our paths. A mount takes no others, so it can share a prefix with the host's own pages.
SECTIONS = sorted({route.path.split("/")[1] for route in ROUTES} - {""})

_HOST_REQUEST = "exportjobs.host_request"


class Mount:
    def __init__(self, jobs: Manager, ask: Callable[[Any], Any], site: HostSite | None = None) -> None:
        """`ask` is a function from the host's request to what `auth` returns."""
        self.app = create_app(
            jobs,
            auth=lambda request: ask(request.environ[_HOST_REQUEST]),
            site=(lambda request: site(request.environ[_HOST_REQUEST])) if callable(site) else site,
        )

    def respond(self, host_request: object, environ: Mapping[str, Any], whole_path: str, path: str) -> Response:
        """Answer a request for `whole_path`, whose end, `path`, is what follows the mount's prefix and its slash."""
        response = as_response(self.app.respond(_request(host_request, environ, whole_path.removesuffix(path), path)))
        if response.status_code == 304:  # Werkzeug drops the body only as it sends a reply, and here the host sends it.
            response.set_data(b"")
        return response

    def call(self, host_request: object, environ: Mapping[str, Any], root: str) -> Call:
        """A request for one of the host's own pages, as the API at `root` would see it."""
        return Call(self.app.jobs, self.app.auth, self.app.site, _request(host_request, environ, root, ""))


def as_response(reply: Reply | Response) -> Response:
    response = Response(reply.body, reply.status_code, reply.headers) if isinstance(reply, Reply) else reply
    response.autocorrect_location_header = False  # Werkzeug 2.0 would make `Location` absolute.
    return response


def as_wsgi(text: str) -> str:
    """A path as an environ holds it: its UTF-8 bytes, each as one character."""
    return text.encode(errors="replace").decode("latin-1")


def _request(host_request: object, environ: Mapping[str, Any], root: str, path: str) -> Request:
    ours = {"SCRIPT_NAME": as_wsgi(root.rstrip("/")), "PATH_INFO": as_wsgi(f"/{path}"), _HOST_REQUEST: host_request}
    return Request({**environ, **ours}, populate_request=False)
