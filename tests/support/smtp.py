"""A mail server on a free loopback port."""

import email
import email.policy

from aiosmtpd.controller import Controller

from tests.support.processes import free_port


class Smtp:
    """`received` has each mail, with its real `recipients`. `answers` maps an address to the server's reply to it."""

    def __init__(self, **options):
        self.port, self.received, self.answers, self._options = free_port(), [], {}, options
        self.settings = {"smtp_url": f"smtp://127.0.0.1:{self.port}", "mail_from": "Exports <exports@example.com>"}

    def __enter__(self):
        self._controller = Controller(self, hostname="127.0.0.1", port=self.port, ready_timeout=60, **self._options)
        self._controller.start()
        return self

    def __exit__(self, *_):
        self._controller.stop()

    async def handle_RCPT(self, server, session, envelope, address, options):
        if address not in self.answers:
            envelope.rcpt_tos.append(address)
        return self.answers.get(address, "250 OK")

    async def handle_DATA(self, server, session, envelope):
        message = email.message_from_bytes(envelope.content, policy=email.policy.default)
        message.recipients = envelope.rcpt_tos
        self.received.append(message)
        return "250 OK"
