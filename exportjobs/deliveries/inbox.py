"""A `mailto:` destination, which gets a job's files as links or as attachments."""

import hashlib
from collections.abc import Callable
from datetime import UTC, datetime
from urllib.parse import unquote

from exportjobs import manifest
from exportjobs.deliveries import mail
from exportjobs.deliveries.message import Mail, as_text, is_address
from exportjobs.deliveries.parcel import Parcel
from exportjobs.errors import ConfigError
from exportjobs.job import Job, JobFile
from exportjobs.settings import Settings
from exportjobs.tasks.follow_up import FollowUpError

SCHEME = "mailto:"
MOST_ATTACHED = 15 << 20  # In base64 this is just over 20 MiB, and the usual limit of an inbox is 25 MB.

Linker = Callable[[JobFile, float], str]  # It makes a link to the file that lasts for so many seconds.


class Inbox:
    def __init__(self, url: str, settings: Settings, *, attach: bool = False) -> None:
        self._to = [unquote(address).strip() for address in url.strip()[len(SCHEME) :].split(",")]
        if "?" in url or not all(map(is_address, self._to)):
            raise ConfigError("the URL must look like mailto:ADDRESS, with commas between several addresses")
        if "{" in url:
            raise ConfigError("an address takes no placeholder; for each customer's own, give the URL as a function")
        if not isinstance(attach, bool):
            raise ConfigError("attach must be True or False")
        if not (attach or settings.public_url):
            raise ConfigError("a mail with a link needs the setting public_url; or send the file with attach=True")
        self._settings, self._attach = settings, attach

    def deliver(self, job: Job, destination: str, parcel: Parcel, link: Linker) -> None:
        lines = [_described(file) for file in job.all_files]
        attachments = []
        if self._attach and sum(file.bytes for file in job.all_files) <= MOST_ATTACHED:
            attachments = [(as_text(item.name), b"".join(item.blocks(1 << 20))) for item in parcel.items()[:-1]]
        else:
            lines = self._with_links(job, lines, link)
        subject = as_text(job.file.name if job.file else manifest.stem(job))
        identity = f"{job.id}.{hashlib.sha256(destination.encode()).hexdigest()[:8]}"
        mail.send(self._settings, Mail(self._to, subject, "\n\n".join(lines), identity, attachments))

    def _with_links(self, job: Job, lines: list[str], link: Linker) -> list[str]:
        too_large = f"larger than the {MOST_ATTACHED >> 20} MiB that can be attached"
        if not self._settings.public_url:
            raise FollowUpError(f"the file is {too_large}, and a link needs the setting public_url", final=True)
        until = job.all_files[0].expires_at
        if (seconds := (until - datetime.now(UTC)).total_seconds()) <= 0:
            raise FollowUpError("the job's file has expired, so no link to it can be sent", final=True)
        return [
            *([f"The result is {too_large}."] if self._attach else []),
            *(f"{line}\n{link(file, seconds)}" for line, file in zip(lines, job.all_files, strict=True)),
            f"Anyone who has a link can download its file until {until:%Y-%m-%d %H:%M} UTC.",
        ]

    def check(self) -> None:
        mail.check(self._settings)


def _described(file: JobFile) -> str:
    rows = "" if file.rows is None else f"{file.rows:,} row{'' if file.rows == 1 else 's'}, "
    return f"{as_text(file.name)}\n{rows}{file.bytes:,} bytes, SHA-256 {file.sha256}"
