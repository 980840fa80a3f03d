"""The examples of docs/schedules.md: a nightly export for each tenant, mailed through Django to a real SMTP server."""

import mailbox
import sqlite3
import sys
from contextlib import closing

import requests

from exportjobs.cli import config
from tests.support import pages
from tests.support.processes import Process, eventually, free_port, listening
from tests.support.readers import read
from tests.support.service import serve

HOST = """
import django
from django.conf import settings
from exportjobs import create_app
settings.configure(EMAIL_HOST="127.0.0.1", EMAIL_PORT={smtp})
django.setup()
{recipe}
app = create_app(jobs, auth=lambda request: None)
"""
A_NIGHT_AGO = "UPDATE exportjobs_schedules SET handled_until = handled_until - 2 * 86400e6"


def test_each_tenant_is_mailed_a_link_to_its_own_rows(tmp_path):
    with closing(sqlite3.connect(tmp_path / "shop.db")) as shop:
        shop.executescript(
            "CREATE TABLE orders (tenant TEXT); INSERT INTO orders VALUES ('acme'), ('other'), ('third')"
        )
    smtp, port = free_port(), free_port()
    [recipe] = pages.blocks("schedules.md", "send_mail")
    text = recipe.text.replace("https://example.com/exports", f"http://127.0.0.1:{port}")
    (tmp_path / "host.py").write_text(HOST.format(smtp=smtp, recipe=text))
    command = [
        sys.executable,
        "-m",
        "aiosmtpd",
        "-n",
        "-l",
        f"127.0.0.1:{smtp}",
        "-c",
        "aiosmtpd.handlers.Mailbox",
        "mail",
    ]

    with serve(tmp_path, "--app", "host:app") as service:
        assert service.request("GET", "/readyz").ok
        with closing(sqlite3.connect(tmp_path / "exportjobs-data/jobs.db", timeout=30, isolation_level=None)) as store:
            eventually(lambda: store.execute(A_NIGHT_AGO).rowcount)
    with Process(command, tmp_path / "smtp.log", cwd=tmp_path) as server:
        server.until(lambda: listening(smtp))
        with serve(tmp_path, "--app", "host:app", port=port):
            inbox = mailbox.Maildir(tmp_path / "mail")
            eventually(lambda: len(inbox) >= 2, 60)
            links = {mail["To"]: mail.get_payload(decode=True).decode().strip() for mail in inbox}
            files = {to: read("xlsx", requests.get(link, timeout=30).content) for to, link in links.items()}
    assert len(inbox) == 2
    assert files == {"finance@acme.example": [["tenant"], ["acme"]], "books@other.example": [["tenant"], ["other"]]}


def test_the_toml_example_declares_its_schedule(tmp_path):
    [block] = pages.blocks("schedules.md", "[schedules.nightly]")
    (tmp_path / "exportjobs.toml").write_text(block.text)
    jobs, _ = config.load(tmp_path / "exportjobs.toml")
    assert jobs.registry.schedules["nightly"].task == "changes"
