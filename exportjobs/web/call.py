"""One request, with who sent it. Every route reaches jobs through here, so none can skip the owner check."""

import functools
from urllib.parse import quote

from msgspec.structs import replace
from werkzeug.exceptions import Forbidden
from werkzeug.wrappers import Request

from exportjobs.deliveries import mail
from exportjobs.errors import JobNotFound
from exportjobs.job import UNSUCCESSFUL, Canceler, Job
from exportjobs.manager import Manager
from exportjobs.results import links
from exportjobs.store import Record
from exportjobs.upkeep.audit import Actor
from exportjobs.web import zipped_parts
from exportjobs.web.auth import Auth, Caller, identify
from exportjobs.web.site import Site, SiteOption

_quoted = functools.lru_cache(maxsize=64)(quote)


class Call:
    __slots__ = ("_caller", "_site", "auth", "jobs", "request")

    def __init__(self, jobs: Manager, auth: Auth, site: SiteOption, request: Request) -> None:
        self.jobs, self.auth, self._site, self.request = jobs, auth, site, request
        self._caller: Caller | None = None

    @property
    def caller(self) -> Caller:
        """Who is calling, or a 401."""
        if self._caller is None:
            self._caller = identify(self.auth, self.request)
        return self._caller

    @property
    def site(self) -> Site:
        """The host's site. Only pages ask for it, so it costs the API nothing."""
        if not isinstance(self._site, Site):
            self._site = self._site(self.request)
        return self._site

    def actor(self) -> Actor:
        """Who is calling, for the audit trail. Only a signed link gets this far with no login."""
        if self._caller is None:
            return Actor("link", remote_addr=self.request.remote_addr)
        return Actor("login", self._caller.owner, self._caller.admin, self.request.remote_addr)

    def require_admin(self) -> None:
        if not self.caller.admin:
            raise Forbidden("this is for admins only")

    def job(self, job_id: str, *, admin_too: bool = False) -> Record:
        """The caller's job. Someone else's is the same 404 as none."""
        caller = self.caller
        job = self.jobs.record(job_id)
        if job.owner != caller.owner and not (admin_too and caller.admin):
            raise JobNotFound("no such job")
        return job

    def role_for(self, job: Job) -> Canceler:
        """As whom the caller cancels this job, or erases its file."""
        return "owner" if job.owner == self.caller.owner else "admin"

    def link(self, path: str) -> str:
        """A root-relative link that is right under any mount prefix."""
        return _quoted(self.request.root_path) + path

    def url(self, path: str) -> str:
        """An absolute link, for the clients that need one."""
        root = self.jobs.settings.public_url or f"{self.request.scheme}://{self.request.host}{self.link('')}"
        return root + path

    def shown(self, job: Job) -> Job:
        """A job as this caller sees it: its owner gets a fresh link to each file, and is told if they may retry it."""
        if isinstance(job, Record):
            job = job.snapshot(self.caller.admin)
        if job.owner != self.caller.owner:
            return job
        if job.keys:
            job = replace(job, keys=replace(job.keys, result=self._signed(job, job.keys.name)))
        if job.file:
            return replace(job, result=self._signed(job, job.file.name))
        if job.files:
            parts = tuple(replace(part, result=self._signed(job, part.name)) for part in job.files)
            return replace(job, files=parts, zip=self._signed(job, zipped_parts.name(parts)))
        if job.status in UNSUCCESSFUL and self._may_start(job.task):
            return replace(job, can_retry=True)
        if self.caller.email and not job.finished and mail.is_set_up(self.jobs.settings):
            return replace(job, can_notify=True)
        return job

    def _may_start(self, name: str) -> bool:
        task = self.jobs.tasks.get(name)
        return task is not None and task.http and task.allows(self.caller.owner, self.caller.admin)

    def _signed(self, job: Job, name: str) -> str:
        return self.link(links.path(self.jobs.store, job.id, name, self.jobs.settings.link_ttl))
