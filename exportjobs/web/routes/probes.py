"""The probes that load balancers and orchestrators call. They need no login, so they say little."""

import msgspec

from exportjobs.errors import Unavailable
from exportjobs.web.call import Call
from exportjobs.web.replies import Reply


class Health(msgspec.Struct):
    status: str


def health(call: Call) -> Reply:
    """Say that this process answers. A store that is away does not fail it, since a restart would not help."""
    return Reply(Health("ok"))


def readiness(call: Call) -> Reply:
    """Say whether this process can take jobs, and if not, why. A full queue does not fail it."""
    jobs = call.jobs
    if jobs.closing.is_set():
        raise Unavailable("the service is shutting down")
    jobs.store.write(lambda batch: None)  # a store that is locked can still be read
    jobs.files.results.check()
    jobs.files.check_room()
    return Reply(Health("ready"))
