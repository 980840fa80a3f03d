"""The WSGI application: it finds the route, checks who is calling, and turns any error into a problem document."""

import contextlib
import functools
from collections.abc import Iterable
from typing import TYPE_CHECKING

from werkzeug.routing import Map, Rule
from werkzeug.wrappers import Request, Response

from exportjobs import hosts
from exportjobs.errors import ConfigError, Unavailable
from exportjobs.manager import Manager
from exportjobs.upkeep.audit import current_actor
from exportjobs.versions import require_recent
from exportjobs.web import dead_links, origins
from exportjobs.web.auth import Auth
from exportjobs.web.call import Call
from exportjobs.web.replies import Reply, problem
from exportjobs.web.route_table import ROUTES
from exportjobs.web.routes.route import FILE, Access
from exportjobs.web.site import Site, SiteOption

if TYPE_CHECKING:
    from _typeshed.wsgi import StartResponse, WSGIEnvironment


class App:
    def __init__(self, jobs: Manager, auth: Auth, site: SiteOption | None = None) -> None:
        self.jobs, self.auth, self.site = jobs, auth, site or Site()
        rules = [Rule(route.path, methods=[route.method], endpoint=route, strict_slashes=False) for route in ROUTES]
        self.url_map = Map(rules, merge_slashes=False)
        # No route depends on the host, and most requests repeat a recent path.
        self._match = functools.lru_cache(maxsize=512)(self.url_map.bind("").match)

    def __call__(self, environ: "WSGIEnvironment", start_response: "StartResponse") -> Iterable[bytes]:
        return self.respond(Request(environ, populate_request=False))(environ, start_response)

    def start(self) -> None:
        """Start the manager at the first request, if the server gave no earlier sign that it was serving."""
        if not (self.jobs.started or self.jobs.closing.is_set()):
            self.jobs.start()

    def respond(self, request: Request) -> Reply | Response:
        response = origins.preflight() if origins.is_preflight(request) else self._answer(request)
        if trusted := self.jobs.settings.trusted_origins:
            response.headers.extend(origins.cors_headers(request, trusted))
        return response

    def _answer(self, request: Request) -> Reply | Response:
        route, call = None, Call(self.jobs, self.auth, self.site, request)
        try:
            self.start()
            route, arguments = self._match(request.path, request.method)
            if route.method != "GET":
                origins.refuse_cross_site(request, self.jobs.settings.trusted_origins)
            if route.access is Access.SIGNED_IN:
                call.caller  # noqa: B018
            elif route.access is Access.ADMIN:
                call.require_admin()
            before = current_actor.set(call.actor)
            try:
                response: Reply | Response = route.handler(call, **arguments)
            finally:
                current_actor.reset(before)
            return response
        except Exception as error:
            refusal = problem(error)
            is_download = route and route.reply == FILE
            return dead_links.explained(call, error, refusal) if is_download else refusal


def create_app(jobs: Manager, *, auth: Auth, site: SiteOption | None = None) -> App:
    """Make the WSGI app for a manager, and have the manager start and stop with the server.

    `auth` is `api_keys(jobs)`, `open_access`, or a function from the request to its owner, a `Caller` or None.
    `site` is a `Site` for the pages, or a function from the request to one.
    """
    require_recent("werkzeug")
    if not callable(auth):
        raise ConfigError("auth must be api_keys(jobs), open_access, or a function of the request")
    if not (site is None or isinstance(site, Site) or callable(site)):
        raise ConfigError("site must be a Site, or a function from the request to one")
    with contextlib.suppress(Unavailable):
        jobs.store.exists()  # If the store's schema is too new, fail now and not at the first request.
    hosts.attach(jobs)
    return App(jobs, auth, site)
