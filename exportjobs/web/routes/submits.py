"""The routes that make jobs, and the list of what can be exported."""

from typing import Annotated, Any

import msgspec
from msgspec import Meta
from werkzeug.exceptions import Forbidden
from werkzeug.http import unquote_header_value

from exportjobs.errors import InvalidRequest, one_of, unknown
from exportjobs.exports import Dataset, DatasetInfo, ExportRequest
from exportjobs.exports.formats import COMPRESSIONS, FORMATS
from exportjobs.exports.model.request import UNCOMPRESSED
from exportjobs.job import Job
from exportjobs.web.bodies import read_object
from exportjobs.web.call import Call
from exportjobs.web.replies import Reply
from exportjobs.web.routes.notices import mail_to_caller
from exportjobs.web.routes.status import job_reply


class DatasetRequest(ExportRequest, frozen=True, kw_only=True):
    """What to export, and how. Every field is optional, except `dataset` if there are several."""

    # These two are declared again so that the OpenAPI document lists their choices.
    format: Annotated[str, Meta(extra_json_schema={"enum": [*FORMATS]})] = "csv"
    compression: Annotated[str, Meta(extra_json_schema={"enum": [*COMPRESSIONS, UNCOMPRESSED]})] | None = None
    dataset: str | None = None
    webhook_url: str | None = None
    notify: bool | None = None


class JobRequest(msgspec.Struct, forbid_unknown_fields=True):
    task: str
    params: dict[str, Any] | None = None
    webhook_url: str | None = None
    notify: bool | None = None


class Datasets(msgspec.Struct):
    datasets: list[DatasetInfo]


def submit_export(call: Call) -> Reply:
    """Start an export."""
    dataset, body, follow_ups = read_export(call)
    return _submit(call, {"task": dataset.name, "params": body, **follow_ups})


def read_export(call: Call) -> tuple[Dataset, dict[str, Any], dict[str, Any]]:
    """Return the dataset that the body names, if the caller may use it, its export request and what follows it."""
    for field in call.request.args.keys() & DatasetRequest.__struct_fields__:
        raise InvalidRequest(f"{field} goes in the JSON body, not in the URL")
    body = read_object(call.request)
    name, follow_ups = body.pop("dataset", None), {field: body.pop(field, None) for field in ("webhook_url", "notify")}
    caller = call.caller
    task = call.jobs.tasks.get(name) if isinstance(name, str) else None
    if not (isinstance(task, Dataset) and task.allows(caller.owner, caller.admin)):
        datasets = _datasets(call)
        names = [dataset.name for dataset in datasets]
        if name is not None:
            raise InvalidRequest(unknown("dataset", name, names), field="dataset")
        if len(names) != 1:
            raise InvalidRequest(f"dataset is required; {one_of(names)}", field="dataset")
        task = datasets[0]
    return task, body, follow_ups


def submit_job(call: Call) -> Reply:
    """Start a custom task."""
    return _submit(call, read_object(call.request))


def retry_job(call: Call, job_id: str) -> Reply:
    """Start a new job with a failed or canceled one's request."""
    job = call.job(job_id)
    if (task := call.jobs.tasks.get(job.task)) is None or not task.http:
        raise Forbidden("this job cannot be started again over HTTP")
    # The caller's rights may have changed since, so the new job gets their present context.
    caller = call.caller
    return accepted(
        call, call.jobs.retry(job.id, idempotency_key=idempotency_key(call), context=caller.context, admin=caller.admin)
    )


def list_datasets(call: Call) -> Reply:
    """List what the caller may export, with params and columns."""
    return Reply(Datasets([dataset.describe(call.caller.context, call.caller.owner) for dataset in _datasets(call)]))


def _datasets(call: Call) -> list[Dataset]:
    return [
        task for task in call.jobs.registry.offered(call.caller.owner, call.caller.admin) if isinstance(task, Dataset)
    ]


def _submit(call: Call, body: dict[str, Any]) -> Reply:
    for field in body.keys() - JobRequest.__struct_fields__:
        raise InvalidRequest(unknown("field", field, JobRequest.__struct_fields__))
    try:
        asked = msgspec.convert(body, JobRequest)
    except msgspec.ValidationError as error:
        raise InvalidRequest(f"the body is wrong: {error}") from None
    owner, admin = call.caller.owner, call.caller.admin
    task = call.jobs.registry.find(asked.task, owner, admin, http=True)
    planned = [mail_to_caller(call)] if asked.notify else []
    job = call.jobs.submit(
        task,
        asked.params,
        owner=owner,
        admin=admin,
        context=call.caller.context,
        idempotency_key=idempotency_key(call),
        webhook_url=asked.webhook_url,
        planned=planned,
    )
    if planned and job.replayed:  # The first request with this key may not have asked for it.
        job = msgspec.structs.replace(call.jobs.add_follow_up(job.id, *planned), replayed=True)
    return accepted(call, job)


def idempotency_key(call: Call) -> str | None:
    """Return the header's key. Quotes are optional, since the specification has them and most callers do not."""
    key = call.request.environ.get("HTTP_IDEMPOTENCY_KEY")
    return key and unquote_header_value(key.strip())


def accepted(call: Call, job: Job) -> Reply:
    path = f"/v1/jobs/{job.id}"
    # With only `Location`, a generic poller would stop at its first 200. `Operation-Location` makes it read `status`.
    places = ("Location", call.link(path)), ("Operation-Location", call.url(path))
    if job.replayed:
        return job_reply(call, msgspec.structs.replace(job, replayed=False), 200, *places)
    return job_reply(call, job, 202, *places)
