"""Telling a caller's server that a job has ended, by the Standard Webhooks specification."""

from exportjobs.webhooks.guard import Guard
from exportjobs.webhooks.handler import WebhookHandler
from exportjobs.webhooks.message import secret

__all__ = ["Guard", "WebhookHandler", "secret"]
