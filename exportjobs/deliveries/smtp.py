"""Sending a mail to the server that the setting `smtp_url` names."""

import contextlib
import mimetypes
import smtplib
import ssl
from collections.abc import Iterator
from email.message import EmailMessage
from email.utils import formatdate
from urllib.parse import unquote, urlsplit

from exportjobs.deliveries.message import Mail
from exportjobs.settings import Settings
from exportjobs.tasks.follow_up import FollowUpError

_TIMEOUT = 60  # seconds
_THIS_MACHINE = ("localhost", "127.0.0.1", "::1")


@contextlib.contextmanager
def connected(url: str) -> Iterator[smtplib.SMTP]:
    """`smtp://` needs STARTTLS, unless the server is on this machine or the URL ends in `?tls=off`."""
    parts = urlsplit(url)
    host = parts.hostname or ""
    server: smtplib.SMTP
    if parts.scheme == "smtps":
        server = smtplib.SMTP_SSL(host, parts.port or 465, timeout=_TIMEOUT, context=ssl.create_default_context())
    else:
        server = smtplib.SMTP(host, parts.port or 25, timeout=_TIMEOUT)
    with contextlib.closing(server):
        by_default = host not in _THIS_MACHINE
        if parts.scheme == "smtp" and {"tls=on": True, "tls=off": False}.get(parts.query.lower(), by_default):
            server.starttls(context=ssl.create_default_context())
        if parts.username:
            server.login(unquote(parts.username), unquote(parts.password or ""))
        yield server
        with contextlib.suppress(OSError):  # The mail was accepted, and must not be sent again.
            server.quit()


def send(settings: Settings, mail: Mail) -> None:
    assert settings.smtp_url
    message = EmailMessage()
    headers = {"From": settings.mail_from, "To": ", ".join(mail.to), "Subject": mail.subject, "Date": formatdate()}
    for name, value in (headers | mail.headers).items():
        message[name] = value
    message.set_content(mail.body, cte="quoted-printable")
    for name, content in mail.attachments:
        kind, compression = mimetypes.guess_type(name)
        main, _, sub = (kind if kind and not compression else "application/octet-stream").partition("/")
        message.add_attachment(content, maintype=main, subtype=sub, filename=name)
    with connected(settings.smtp_url) as server:
        refused = server.send_message(message, to_addrs=mail.to)
    if refused:  # Another attempt would send it to the others again.
        cause = smtplib.SMTPRecipientsRefused(refused)
        raise FollowUpError("the mail server refuses some of the addresses", final=True) from cause
