"""The route that gives a caller the secret that its webhooks are signed with."""

import msgspec

from exportjobs.web.call import Call
from exportjobs.web.replies import Reply


class Secret(msgspec.Struct):
    secret: str


def webhook_secret(call: Call) -> Reply:
    """Show the secret that signs the caller's webhooks."""
    return Reply(Secret(call.jobs.webhook_secret(call.caller.owner)))
