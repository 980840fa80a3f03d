"""Making one job for each item at each tick of each schedule, however many processes run."""

from exportjobs.upkeep.scheduler.clockwork import Scheduler

__all__ = ["Scheduler"]
