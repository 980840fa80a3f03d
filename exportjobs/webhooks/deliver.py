"""One attempt at one delivery: a webhook is posted, or a hook is called."""

import contextlib
import contextvars
import logging
import threading

from exportjobs.store import Record, Store, read
from exportjobs.store.deliveries import WEBHOOK, DeliveryResult, Owed
from exportjobs.tasks.context import Context
from exportjobs.tasks.registry import Registry
from exportjobs.webhooks import message
from exportjobs.webhooks.guard import Endpoint, Guard

log = logging.getLogger("exportjobs")


def deliver(owed: Owed, store: Store, guard: Guard, registry: Registry) -> DeliveryResult:
    """This never raises."""
    try:
        if (job := read.job(store, owed.job_id)) is None:
            return DeliveryResult("the job is gone", final=True)
        if owed.hook == WEBHOOK:
            return _post(job, store, guard)
        contextvars.Context().run(call_hook, owed.hook, job, store, registry)
        return DeliveryResult()
    except BaseException:
        with contextlib.suppress(Exception):  # One of the host's log filters may raise.
            log.exception("%s of %s failed", name_of(owed), owed.job_id)
        return DeliveryResult("the service met an unexpected error; its log has it")


def name_of(owed: Owed) -> str:
    return f"the hook {owed.hook}" if owed.hook else "the webhook"


def _post(job: Record, store: Store, guard: Guard) -> DeliveryResult:
    from exportjobs.webhooks.post import post  # Only a service that sends webhooks loads TLS for them.

    headers, body = message.signed(job, message.secret(store, job.owner))
    target = Endpoint.parse(job.webhook_url)
    result = post(target, headers, body, guard)
    if result.error:  # The rest of a URL is often a secret, so only its host is logged.
        log.warning("the webhook of %s to %s failed: %s", job.id, target.host, result.error)
    return result


def call_hook(name: str, job: Record, store: Store, registry: Registry) -> None:
    _, context = read.request(store, job.id)
    with registry.surround(Context(job.id, job.owner, context, threading.Event())):
        registry.hooks[name](job.snapshot())
