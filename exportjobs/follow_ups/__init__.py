"""Running what follows a job. `tasks/follow_up.py` says how to add a kind, and `store/follow_ups.py` has the rows."""

from exportjobs.follow_ups.runner import Runner

__all__ = ["Runner"]
