"""Sending a mail: by the setting `smtp_url`, or else by Django's own back end."""

import contextlib
from collections.abc import Iterator

from exportjobs.deliveries.message import Mail
from exportjobs.errors import ConfigError
from exportjobs.settings import Settings
from exportjobs.tasks import django
from exportjobs.tasks.follow_up import FollowUpError

NOT_SET_UP = "the service cannot send mail: it needs the settings smtp_url and mail_from"


def is_set_up(settings: Settings) -> bool:
    return bool(settings.smtp_url) or django.can_send_mail()


def send(settings: Settings, mail: Mail) -> None:
    if not is_set_up(settings):
        raise FollowUpError(NOT_SET_UP)
    with _translated():
        if settings.smtp_url:
            from exportjobs.deliveries import smtp

            smtp.send(settings, mail)
        else:
            django.send_mail(settings.mail_from, mail.to, mail.subject, mail.body, mail.attachments, mail.headers)


def check(settings: Settings) -> None:
    """Connect to the mail server and sign in, and send nothing."""
    if not is_set_up(settings):
        raise ConfigError(NOT_SET_UP)
    with _translated():
        if settings.smtp_url:
            from exportjobs.deliveries import smtp

            with smtp.connected(settings.smtp_url):
                pass
        else:
            django.check_mail()


@contextlib.contextmanager
def _translated() -> Iterator[None]:
    import smtplib
    import ssl

    try:
        yield
    except smtplib.SMTPAuthenticationError as error:
        raise FollowUpError("the mail server refuses the service's login") from error
    except smtplib.SMTPRecipientsRefused as error:
        for_good = all(code >= 500 for code, _ in error.recipients.values())
        raise FollowUpError("the mail server refuses the address", final=for_good) from error
    except smtplib.SMTPResponseException as error:
        raise FollowUpError("the mail server refuses the mail") from error
    except smtplib.SMTPNotSupportedError as error:
        raise FollowUpError("the mail server lacks a feature that the mail needs, such as STARTTLS") from error
    except ssl.SSLCertVerificationError as error:
        raise FollowUpError("the certificate of the mail server is not trusted") from error
    except OSError as error:
        raise FollowUpError("the mail server cannot be reached") from error
