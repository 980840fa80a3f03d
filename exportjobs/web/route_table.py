"""Every route, who may use it, and what `/openapi.json` says of it."""

from collections.abc import Callable

from werkzeug.wrappers import Response

from exportjobs.web import job_page, openapi
from exportjobs.web.call import Call
from exportjobs.web.replies import Reply
from exportjobs.web.routes import (
    downloads,
    notices,
    pages,
    previews,
    probes,
    secrets,
    service,
    status,
    submits,
    waiting,
)
from exportjobs.web.routes.route import FILE, Access, Route


def describe_api(call: Call) -> Reply:
    """Describe this API in OpenAPI 3.1."""
    return Reply(openapi.document(call, tuple(API)))


def _download(path: str, handler: Callable[..., Reply | Response], access: Access) -> Route:
    statuses = (200, 206, 302, 304, 409, 410, 412, 416)
    return Route("GET", path, handler, access, takes=("Range",), reply=FILE, statuses=statuses)


_KEY = ("Idempotency-Key",)
_SUBMITTED = (200, 202, 422, 429)

API = [
    Route("POST", "/v1/exports", submits.submit_export, body=submits.DatasetRequest, takes=_KEY, statuses=_SUBMITTED),
    Route("POST", "/v1/jobs", submits.submit_job, body=submits.JobRequest, takes=_KEY, statuses=_SUBMITTED),
    Route(
        "GET",
        "/v1/jobs",
        status.list_jobs,
        takes=("status", "owner", "limit", "cursor"),
        reply=status.Page,
        statuses=(200, 403, 422),
    ),
    Route("GET", "/v1/jobs/<job_id>", status.show_job, takes=("Prefer",)),
    Route("DELETE", "/v1/jobs/<job_id>", status.cancel_job, statuses=(202,)),
    Route("POST", "/v1/jobs/<job_id>/retry", submits.retry_job, takes=_KEY, statuses=(*_SUBMITTED, 409)),
    Route("POST", "/v1/jobs/<job_id>/notify", notices.notify_me, statuses=(200, 422)),
    Route(
        "POST",
        "/v1/jobs/<job_id>/follow-ups/retry",
        status.retry_follow_ups,
        Access.ADMIN,
        body=status.FollowUpChoice,
        statuses=(202, 409),
    ),
    Route(
        "GET",
        "/v1/jobs/<job_id>/events",
        waiting.stream_events,
        takes=("Last-Event-ID",),
        reply="text/event-stream",
        statuses=(200, 204),
    ),
    _download("/v1/jobs/<job_id>/file", downloads.download, Access.SIGNED_IN_OR_LINK),
    _download("/v1/jobs/<job_id>/file/<name>", downloads.download_by_name, Access.SIGNED_IN),
    _download("/v1/jobs/<job_id>/file/<token>/<name>", downloads.download_link, Access.SIGNED_IN_OR_LINK),
    Route("DELETE", "/v1/jobs/<job_id>/file", downloads.erase, statuses=(204, 409, 410)),
    Route(
        "POST",
        "/v1/previews",
        previews.preview_export,
        body=submits.DatasetRequest,
        reply=previews.Preview,
        statuses=(200, 500, 504),
    ),
    Route("GET", "/v1/datasets", submits.list_datasets, reply=submits.Datasets),
    Route("GET", "/v1/webhook-secret", secrets.webhook_secret, reply=secrets.Secret),
    Route("GET", "/v1/me", pages.show_me, Access.PUBLIC, reply=pages.Me),
    Route("GET", "/v1/service", service.show_service, Access.ADMIN, reply=service.Service),
    Route("GET", "/metrics", service.show_metrics, Access.ADMIN, reply="text/plain"),
    Route("GET", "/healthz", probes.health, Access.PUBLIC, reply=probes.Health),
    Route("GET", "/readyz", probes.readiness, Access.PUBLIC, reply=probes.Health),
    Route("GET", "/openapi.json", describe_api, Access.PUBLIC, reply="application/json"),
]
ROUTES = [
    *API,
    Route("GET", "/", pages.page, Access.PUBLIC),
    Route("GET", "/console/jobs/<job_id>", job_page.show, Access.PUBLIC),
    Route("GET", "/console/<name>", pages.asset, Access.PUBLIC),
]
