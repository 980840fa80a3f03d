"""The API's description in OpenAPI 3.1, made from the route table and the types that check requests."""

import functools
import inspect
import re
from http import HTTPStatus
from importlib.metadata import version
from typing import Any

import msgspec

from exportjobs.job import State
from exportjobs.store.rows import JOB_ID
from exportjobs.tasks.submission import MAX_KEY
from exportjobs.web.auth import open_access
from exportjobs.web.call import Call
from exportjobs.web.replies import Problem
from exportjobs.web.routes.route import FILE, Access, Route
from exportjobs.web.routes.status import DEFAULT_PAGE, MAX_PAGE

Json = dict[str, Any]

_REF = "#/components/schemas/{name}"
_TEXT = {"type": "string"}
_JOB_ID = {"type": "string", "pattern": f"^{JOB_ID.pattern}$"}
_LIMIT = {"type": "integer", "minimum": 1, "maximum": MAX_PAGE, "default": DEFAULT_PAGE}
_PARAMETERS = {
    "job_id": ("path", _JOB_ID, "The job's id."),
    "status": ("query", {"type": "array", "items": {"enum": [*State]}}, "Only jobs in these states."),
    "owner": ("query", _TEXT, "For admins: whose jobs, or `*` for everyone's."),
    "limit": ("query", _LIMIT, "The most jobs on a page."),
    "cursor": ("query", _TEXT, "From the `next` link of the page before."),
    "name": ("path", _TEXT, "The file's name."),
    "token": ("path", _TEXT, "From the job's `result` link. It stands in for a login."),
    "Idempotency-Key": ("header", {**_TEXT, "minLength": 1, "maxLength": MAX_KEY}, "A repeat gives the same job."),
    "Prefer": ("header", _TEXT, "`wait=N` holds the reply for up to N seconds, until the job ends."),
    "Last-Event-ID": ("header", _TEXT, "Sent by a client that reconnects."),
    "Range": ("header", _TEXT, "One range of bytes, to resume a download."),
}
_MEANINGS = {
    202: "Accepted. The job as it now stands.",
    302: "The file is at a short-lived address in object storage.",
    404: "No such job or file. Someone else's job is the same as none.",
    409: "The job's state does not allow this.",
    410: "The file has expired or was erased.",
    422: "The request is wrong; `title` says how.",
    429: "The owner has too many unfinished jobs. Try again after `Retry-After` seconds.",
    500: "The dataset could not be read; `title` and `code` are what a failed job would show.",
    503: "The queue is full, or the service cannot do this now. Try again after `Retry-After` seconds.",
    504: "The first rows did not come in time.",
}
_REFUSALS = {
    Access.PUBLIC: (),
    Access.SIGNED_IN: (401,),
    Access.SIGNED_IN_OR_LINK: (401, 403),
    Access.ADMIN: (401, 403),
}
_BYTES = {"schema": {"type": "string", "format": "binary"}}
_BODIES: dict[str, Json] = {
    FILE: {"application/octet-stream": _BYTES, FILE: _BYTES},  # Generators of clients know only the first.
    "application/json": {"application/json": {"schema": {"type": "object"}}},
    "text/event-stream": {"text/event-stream": {"schema": {"description": "The `data` of each event is the job."}}},
    "text/plain": {"text/plain": {"schema": _TEXT}},
}
_PLACES = {
    "Location": {"description": "The job's status, from the server's root.", "schema": _TEXT},
    "Operation-Location": {"description": "The same, as an absolute URL.", "schema": _TEXT},
}
_WITH_NO_BODY = (204, 302, 304)


def document(call: Call, routes: tuple[Route, ...]) -> Json:
    security: list[Json] = [{}] if call.auth is open_access else [{"bearer": []}]
    return {**_document(routes), "servers": [{"url": call.link("") or "/"}], "security": security}


@functools.cache
def _document(routes: tuple[Route, ...]) -> Json:
    types = [kind for route in routes for kind in (route.body, route.reply) if isinstance(kind, type)]
    _, schemas = msgspec.json.schema_components([*types, Problem], ref_template=_REF)
    del schemas["Job"]["properties"]["replayed"]  # Over HTTP, the status 200 says this.
    # A generated client sends each default that it is told of, which would override the dataset's own defaults.
    for field in (*schemas["DatasetRequest"]["properties"].values(), *schemas["Options"]["properties"].values()):
        field.pop("default", None)
    paths: dict[str, Json] = {}
    for route in routes:
        paths.setdefault(re.sub(r"<(\w+)>", r"{\1}", route.path), {})[route.method.lower()] = _operation(route)
    bearer = {"type": "http", "scheme": "bearer", "description": "An API key. A host may use its own login instead."}
    return {
        "openapi": "3.1.0",
        "info": {"title": "exportjobs", "version": version("exportjobs")},
        "paths": paths,
        "components": {"schemas": schemas, "securitySchemes": {"bearer": bearer}},
    }


def _operation(route: Route) -> Json:
    statuses = {*route.statuses, *_REFUSALS[route.access], 503}
    in_path = re.findall(r"<(\w+)>", route.path)
    if in_path:
        statuses.add(404)
    if route.method != "GET":
        statuses.add(403)  # A write from another site's page is refused.
    if route.body:
        statuses |= {411, 413, 422}
    description = inspect.getdoc(route.handler) or ""
    operation = {
        "operationId": route.handler.__name__,
        "summary": description.partition(". ")[0].rstrip("."),
        "description": description,
        "parameters": [_parameter(name) for name in (*in_path, *route.takes)],
        "responses": {str(status): _response(status, route) for status in sorted(statuses)},
    }
    if route.body:
        operation["requestBody"] = {"required": True, "content": _content(route.body)}
    if route.access is Access.PUBLIC or "token" in in_path:
        operation["security"] = [{}, {"bearer": []}]
    return operation


def _parameter(name: str) -> Json:
    place, schema, meaning = _PARAMETERS[name]
    return {"name": name, "in": place, "required": place == "path", "description": meaning, "schema": schema}


def _response(status: int, route: Route) -> Json:
    reply = route.reply
    response: Json = {"description": _MEANINGS.get(status) or HTTPStatus(status).phrase}
    if status >= 400:
        response["content"] = _content(Problem, "application/problem+json")
    elif status not in _WITH_NO_BODY:
        response["content"] = _BODIES[reply] if isinstance(reply, str) else _content(reply)
    if status == 202 and route.method == "POST":
        response["headers"] = _PLACES
    return response


def _content(kind: type, media_type: str = "application/json") -> Json:
    return {media_type: {"schema": {"$ref": _REF.format(name=kind.__name__)}}}
