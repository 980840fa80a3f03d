"""Sending mail by the project's own back end. The core reaches this module through `tasks/django.py`."""

from collections.abc import Mapping, Sequence

from django.core.mail import EmailMessage, get_connection


def send(
    sender: str | None,
    to: Sequence[str],
    subject: str,
    body: str,
    attachments: Sequence[tuple[str, bytes]],
    headers: Mapping[str, str],
) -> None:
    message = EmailMessage(subject, body, sender, list(to), headers=dict(headers))
    for name, content in attachments:
        message.attach(name, content, "application/octet-stream")  # Django changes the line ends of a text.
    message.send()


def check() -> None:
    with get_connection():
        pass
