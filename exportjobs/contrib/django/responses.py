"""Handing the API's responses to Django."""

import functools

from django.conf import settings
from django.http import FileResponse, HttpRequest, HttpResponse, HttpResponseBase, StreamingHttpResponse
from django.utils.module_loading import import_string
from werkzeug.wrappers import Response
from werkzeug.wsgi import FileWrapper


def converted(ours: Response, request: HttpRequest) -> HttpResponseBase:
    response: HttpResponseBase
    if isinstance(ours.response, FileWrapper):
        response = FileResponse(ours.response.file)  # The server can send this without copying it.
        response.block_size = ours.response.buffer_size
    elif ours.is_streamed and request.method != "HEAD":
        response = StreamingHttpResponse(ours.response)
    else:
        response = StreamingHttpResponse() if ours.is_streamed else HttpResponse(ours.get_data())
        ours.close()
    response.status_code = ours.status_code
    for name, value in ours.headers:
        response[name] = value
    if response.streaming and is_installed("GZipMiddleware"):
        response["Content-Encoding"] = "identity"  # Compressing would delay events and spoil ranges.
    return response


def is_installed(middleware: str) -> bool:
    return middleware in _class_names(*settings.MIDDLEWARE)


@functools.cache
def _class_names(*paths: str) -> set[str]:
    return {base.__name__ for path in paths for base in getattr(import_string(path), "__mro__", ())}
