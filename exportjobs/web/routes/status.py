"""The routes that show, list and cancel jobs, and that run their follow-ups again."""

from urllib.parse import urlencode

import msgspec

from exportjobs.errors import InvalidRequest
from exportjobs.job import Job
from exportjobs.tasks.params import convert
from exportjobs.tasks.submission import owner_name
from exportjobs.web.bodies import read_object
from exportjobs.web.call import Call
from exportjobs.web.replies import Reply
from exportjobs.web.routes import waiting

DEFAULT_PAGE = 50
MAX_PAGE = 200


class Page(msgspec.Struct):
    jobs: list[Job]
    next: str | None


class FollowUpChoice(msgspec.Struct, forbid_unknown_fields=True):
    """Which follow-ups to run again. By default they are all that have not succeeded."""

    kind: str | None = None
    name: str | None = None


def job_reply(call: Call, job: Job, status: int = 200, *headers: tuple[str, str]) -> Reply:
    return Reply(call.shown(job), status, headers if job.finished else (*headers, ("Retry-After", "1")))


def show_job(call: Call, job_id: str) -> Reply:
    """Show a job. With `Prefer: wait=N`, hold the reply until the job ends, for 30 seconds at most."""
    job = call.job(job_id, admin_too=True)
    if not job.finished and (waited := waiting.long_poll(call, job_id)):
        job, seconds = waited
        return job_reply(call, job, 200, ("Preference-Applied", f"wait={seconds:g}"))
    return job_reply(call, job)


def cancel_job(call: Call, job_id: str) -> Reply:
    """Cancel a job. A queued one is canceled now, a running one is told to stop, and a finished one is left alone."""
    job = call.job(job_id, admin_too=True)
    return job_reply(call, call.jobs.cancel(job.id, by=call.role_for(job)), 202)


def retry_follow_ups(call: Call, job_id: str) -> Reply:
    """Run a finished job's hooks, webhook, deliveries or mail again now. The job itself does not run again."""
    job = call.job(job_id, admin_too=True)
    try:
        choice = msgspec.convert(read_object(call.request), FollowUpChoice)
    except msgspec.ValidationError as error:
        raise InvalidRequest(f"the body is wrong: {error}") from None
    call.jobs.retry_follow_ups(job.id, kind=choice.kind, name=choice.name)
    return job_reply(call, call.jobs.record(job.id), 202)


def list_jobs(call: Call) -> Reply:
    """List the caller's jobs, newest first. An admin may name another `owner`, or `*` for everyone."""
    query = call.request.args
    limit = convert(query.get("limit", DEFAULT_PAGE), int, "limit")
    if not 1 <= limit <= MAX_PAGE:
        raise InvalidRequest(f"limit must be between 1 and {MAX_PAGE}")
    owner: str | None = call.caller.owner or ""
    if (asked := query.get("owner")) and asked != owner:
        call.require_admin()
        owner = None if asked == "*" else owner_name(asked)
    status = ",".join(query.getlist("status"))
    jobs = call.jobs.page(owner, status, query.get("cursor"), limit + 1)
    following = None
    if len(jobs) > limit:
        kept = {"owner": asked, "status": status, "limit": limit, "cursor": jobs[limit - 1].id}
        following = call.link(f"/v1/jobs?{urlencode({name: value for name, value in kept.items() if value})}")
    return Reply(Page([call.shown(job) for job in jobs[:limit]], following))
