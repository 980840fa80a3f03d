"""The mail that tells a caller that their job has ended."""

import msgspec

from exportjobs.deliveries import mail
from exportjobs.deliveries.message import Mail, as_text
from exportjobs.job import EMAIL, Job, State
from exportjobs.settings import Settings
from exportjobs.store.rows import Planned
from exportjobs.tasks.follow_up import FollowUpAttempt, Handler

JOB_ID = "{job_id}"  # In the address of a job's page, this stands for the id, which a new job does not have yet.


class _Target(msgspec.Struct):
    address: str
    page: str


def planned(address: str, page: str) -> Planned:
    """`page` is the absolute URL of the job's page. It needs a login, so the mail gives nobody the file."""
    return Planned(EMAIL, target=msgspec.json.encode(_Target(address, page)).decode())


class NotifyHandler(Handler):
    kind = EMAIL
    at_once = 16

    def __init__(self, settings: Settings) -> None:
        self._settings = settings

    def run(self, attempt: FollowUpAttempt) -> None:
        job, target = attempt.job, msgspec.json.decode(attempt.target or "", type=_Target)
        subject = _news(job)
        body = "\n\n".join(filter(None, [f"{subject}.", job.error, target.page.replace(JOB_ID, job.id)]))
        mail.send(self._settings, Mail([target.address], subject, body, job.id))


def _news(job: Job) -> str:
    if job.status is not State.SUCCEEDED:
        return "Your job has failed" if job.status is State.FAILED else "Your job was canceled"
    if job.file:
        return f"Your file {as_text(job.file.name)} is ready"
    return "Your files are ready" if job.files else "Your job has finished"
