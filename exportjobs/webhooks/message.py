"""What a webhook says, and how it is signed."""

import base64
from datetime import UTC, datetime

import msgspec
from standardwebhooks import Webhook

from exportjobs.store import Record, Store, credentials


def secret(store: Store, owner: str | None, rotate: bool = False) -> str:
    name = f"webhook:{owner or ''}"
    if rotate:
        credentials.rotate_secret(store, name)
    return f"whsec_{base64.b64encode(bytes.fromhex(credentials.secret(store, name))).decode()}"


def signed(job: Record, key: str) -> tuple[dict[str, str], bytes]:
    """The headers and body of one attempt. A job ends only once, so the message's id is made from the job's."""
    data = msgspec.structs.replace(job.snapshot(), webhook=None)
    body = msgspec.json.encode({"type": f"job.{job.status}", "timestamp": job.finished_at, "data": data})
    message_id, now = job.id.replace("job_", "msg_"), datetime.now(UTC)
    return {
        "Content-Type": "application/json",
        "User-Agent": "exportjobs",
        "webhook-id": message_id,
        "webhook-timestamp": str(int(now.timestamp())),
        "webhook-signature": Webhook(key).sign(message_id, now, body.decode()),
    }, body
