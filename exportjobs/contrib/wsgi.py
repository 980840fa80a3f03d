"""`Background`: slow downloads as jobs, in any WSGI app."""

import io
import shutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import AbstractContextManager, nullcontext
from tempfile import SpooledTemporaryFile
from typing import IO, Any, Unpack
from urllib.parse import urlencode

from werkzeug.exceptions import LengthRequired
from werkzeug.utils import cached_property
from werkzeug.wrappers import Request
from werkzeug.wsgi import get_input_stream

from exportjobs.errors import ConfigError
from exportjobs.manager import Manager
from exportjobs.replay.host import Host
from exportjobs.replay.request import MAX_BODY, MULTIPART, Secret, StoredRequest, check_size
from exportjobs.replay.response import Application
from exportjobs.replay.task import restore_path
from exportjobs.replay.view import View
from exportjobs.tasks.task import TaskOptions
from exportjobs.web.auth import Auth
from exportjobs.web.bodies import read_up_to
from exportjobs.web.mount import SECTIONS, HostSite, Mount

_FORMS = ("application/x-www-form-urlencoded", MULTIPART)


class Background(Host[Request]):
    """WSGI middleware that makes a job of each request for which `when` is true, and serves the API at `mount`.

    `auth` is as for `create_app`. `secret` encrypts the stored requests; in a list, those after the first only decrypt.
    """

    def __init__(
        self,
        app: Application,
        jobs: Manager,
        *,
        auth: Auth,
        when: Callable[[Request], object],
        secret: Secret | Sequence[Secret],
        mount: str = "/exports",
        site: HostSite | None = None,
        **options: Unpack[TaskOptions],
    ) -> None:
        self._secrets = [secret] if isinstance(secret, Secret | None) else list(secret)
        if not (self._secrets and all(isinstance(each, Secret) and each for each in self._secrets)):
            raise ConfigError("secret must be a long random text, which is the same in every process")
        if not (callable(when) and callable(auth)):
            raise ConfigError("when and auth must be functions of the request")
        self.app, self._when, self._prefix = app, when, f"/{mount.strip('/')}".rstrip("/")
        self._view = View(jobs, "download", **options)
        super().__init__(Mount(jobs, auth, site), f"wsgi-view:{self._prefix}")

    def __call__(self, environ: dict[str, Any], start_response: Callable[..., Any]) -> Iterable[bytes]:
        self.mount.app.start()
        restore_path(environ)
        request = _Peeked(environ, populate_request=False)
        root, path = request.root_path + self._prefix, request.path.removeprefix(f"{self._prefix}/")
        application: Application = self.app
        if path != request.path and (path.partition("/")[0] in SECTIONS or (self._prefix and not path)):
            application = self.mount.respond(request, environ, f"{root}/{path}", path)
        elif request.method != "OPTIONS" and self._when(request):
            application = self.serve(request, root, self._view, lambda run: self.app)
        request.rewind()
        return application(environ, start_response)

    def secrets(self) -> Sequence[Secret]:
        return self._secrets

    def application(self, stored: StoredRequest) -> AbstractContextManager[Application]:
        return nullcontext(self)

    def environ(self, request: Request) -> Mapping[str, Any]:
        return request.environ

    def capture(self, request: Request) -> StoredRequest:
        assert isinstance(request, _Peeked)
        request.rewind()
        return capture(Request(request.environ, populate_request=False))


class _Peeked(Request):
    """A request whose body `when` and `auth` may read without using it up. It is copied only if they do."""

    _copy: IO[bytes] | None = None

    @cached_property
    def stream(self) -> IO[bytes]:
        self._copy = SpooledTemporaryFile(MAX_BODY)  # noqa: SIM115
        shutil.copyfileobj(get_input_stream(self.environ), self._copy)
        self.environ["wsgi.input"] = self._copy
        self.rewind()
        return self._copy

    def rewind(self) -> None:
        if self._copy:
            self._copy.seek(0)


def capture(request: Request) -> StoredRequest:
    """Store a request of Werkzeug's or Flask's, whose form the host may have parsed already."""
    environ = request.environ
    check_size(request.content_length)
    is_chunked = request.content_length is None and "Transfer-Encoding" in request.headers
    if is_chunked and (request.mimetype in _FORMS or "wsgi.input_terminated" not in environ):
        raise LengthRequired("this request needs a Content-Length to run in the background")
    if request.mimetype == MULTIPART:
        has_upload = any(file.filename for _, file in request.files.items(multi=True))
        return StoredRequest.of_multipart(environ, request.form.items(multi=True), has_upload)
    if is_chunked:
        request.stream = io.BytesIO(read_up_to(request.stream, MAX_BODY + 1))
    body = request.get_data()
    if not body and request.mimetype in _FORMS:
        body = urlencode(list(request.form.items(multi=True))).encode()
    elif len(body) < (request.content_length or 0):
        raise ConfigError("the request's body was read before it could be stored; read it with request.get_data()")
    return StoredRequest.of(environ, body)
