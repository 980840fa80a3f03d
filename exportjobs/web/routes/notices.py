"""The route by which a caller asks for a mail when their job ends. The address always comes from the host."""

from urllib.parse import urljoin

from exportjobs.deliveries import mail, notify
from exportjobs.errors import InvalidRequest, unknown
from exportjobs.store.rows import Planned
from exportjobs.web import job_page
from exportjobs.web.bodies import read_object
from exportjobs.web.call import Call
from exportjobs.web.replies import Reply
from exportjobs.web.routes.status import job_reply


def notify_me(call: Call, job_id: str) -> Reply:
    """Mail the caller a link to the job's page when it ends, or now if it has ended. A job sends one mail."""
    job = call.job(job_id)
    for field in read_object(call.request):
        raise InvalidRequest(f"the mail goes to your own address, and the body has {unknown('field', field, ())}")
    return job_reply(call, call.jobs.add_follow_up(job.id, mail_to_caller(call)))


def mail_to_caller(call: Call) -> Planned:
    if not mail.is_set_up(call.jobs.settings):
        raise InvalidRequest(mail.NOT_SET_UP, field="notify")
    if not call.caller.email:
        raise InvalidRequest("the service knows no email address for you", field="notify")
    page = urljoin(call.url("/"), call.link(job_page.path(notify.JOB_ID)))
    return notify.planned(call.caller.email, page)
