"""The hooks and the schedule that the cluster's processes run. The first node has older code than the others."""

import os
import random
import signal
import time
from pathlib import Path

from exportjobs import SqlDataset
from exportjobs.tasks.follow_up import FollowUpError, HookHandler

TENANTS = ("patient", "forgetful")


def note(name, lines):
    with open(name, "a") as file:
        file.write("".join(f"{line}\n" for line in lines))


def declare(jobs):
    HookHandler.timeout = 3
    node = Path.cwd().name
    query = "SELECT id, at FROM feed WHERE tenant = :owner"
    jobs.register(SqlDataset("feed", source=os.environ["CHAOS_SOURCE"], query=query, changed_by="at", overlap=1))
    line = "*/3 * * * * *" if node == "node0" else "*/2 * * * * *"
    jobs.schedule("feed", line, "feed", incremental=True, for_each=_tenants)
    if node == "node0":
        return

    @jobs.on_finish
    def account(job):
        """Now and then it hangs, or kills its process where gunicorn will start another."""
        if (chance := random.random()) < 0.01 and not Path("../calm").exists():
            note("hook_faults", ["crash" if (crashes := chance < 0.004 and node == "node1") else "hang"])
            os.kill(os.getpid(), signal.SIGKILL) if crashes else time.sleep(3600)
        note("hook_calls", [job.id])

    @jobs.on_finish
    def load(job):
        """While the consumer is away, one tenant's files are given up on. Only a cursor that waits saves their rows."""
        if job.schedule and job.file:
            if Path("../away").exists():
                raise FollowUpError("the consumer is away", final=job.owner == "forgetful")
            with jobs.open(job.id) as file:
                note("loaded", [line.split(",")[0] for line in file.read().decode().splitlines()[1:]])


def _tenants():
    return [] if Path("../over").exists() else [{"owner": tenant} for tenant in TENANTS]
