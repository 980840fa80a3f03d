"""Telling a caller's server that a job has ended, by the Standard Webhooks specification."""

from exportjobs.webhooks.guard import Guard
from exportjobs.webhooks.message import secret
from exportjobs.webhooks.sender import Sender

__all__ = ["Guard", "Sender", "secret"]
