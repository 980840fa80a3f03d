"""The probes that load balancers and orchestrators call. They need no login, so they say little."""

import msgspec

from exportjobs.web.call import Call
from exportjobs.web.replies import Reply


class Health(msgspec.Struct, omit_defaults=True):
    """`troubles` says what keeps new files from being stored. Polls, cancels and erases work all the same."""

    status: str
    troubles: tuple[str, ...] = ()


def health(call: Call) -> Reply:
    """Say that this process answers. A store that is away does not fail it, since a restart would not help."""
    return Reply(Health("ok"))


def readiness(call: Call) -> Reply:
    """Say whether this process can take jobs, and if not, why. A full queue does not fail it."""
    call.jobs.check_ready()
    return Reply(Health("ready", tuple(call.jobs.files.troubles())))
