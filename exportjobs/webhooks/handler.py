"""The follow-up that posts a job's webhook."""

from collections.abc import Callable

from exportjobs.job import WEBHOOK
from exportjobs.store.follow_ups import Owed
from exportjobs.tasks.follow_up import FollowUpAttempt, Handler
from exportjobs.webhooks import message
from exportjobs.webhooks.guard import Endpoint, Guard


class WebhookHandler(Handler):
    """`secret` gives the key that signs an owner's webhooks."""

    kind = WEBHOOK
    runs_host_code = False

    def __init__(self, guard: Guard, secret: Callable[[str | None], str]) -> None:
        self._guard, self._secret = guard, secret

    def receiver(self, owed: Owed) -> str:
        """This is logged, and the rest of a URL is often a secret."""
        _, host, port = Endpoint.parse(owed.target)
        return f"{host}:{port}"

    def run(self, attempt: FollowUpAttempt) -> None:
        from exportjobs.webhooks.post import post  # Only a service that sends webhooks loads TLS for them.

        headers, body = message.signed(attempt.job, self._secret(attempt.job.owner))
        post(Endpoint.parse(attempt.target), headers, body, self._guard)
