"""Every route of the API, and who may use it."""

from collections.abc import Callable
from enum import Enum, auto
from typing import NamedTuple

from werkzeug.wrappers import Response

from exportjobs.web import downloads, probes, status, submits, waiting


class Access(Enum):
    PUBLIC = auto()
    SIGNED_IN = auto()
    SIGNED_IN_OR_LINK = auto()
    ADMIN = auto()


class Route(NamedTuple):
    method: str
    path: str
    handler: Callable[..., Response]
    access: Access = Access.SIGNED_IN


ROUTES = [
    Route("POST", "/v1/exports", submits.submit_export),
    Route("POST", "/v1/jobs", submits.submit_job),
    Route("GET", "/v1/jobs", status.list_jobs),
    Route("GET", "/v1/jobs/<job_id>", status.show_job),
    Route("DELETE", "/v1/jobs/<job_id>", status.cancel_job),
    Route("POST", "/v1/jobs/<job_id>/retry", submits.retry_job),
    Route("GET", "/v1/jobs/<job_id>/events", waiting.stream_events),
    Route("GET", "/v1/jobs/<job_id>/file", downloads.download, Access.SIGNED_IN_OR_LINK),
    Route("DELETE", "/v1/jobs/<job_id>/file", downloads.erase),
    Route("GET", "/v1/datasets", submits.list_datasets),
    Route("GET", "/healthz", probes.health, Access.PUBLIC),
    Route("GET", "/readyz", probes.readiness, Access.PUBLIC),
]
