"""Schemathesis's hooks. It loads them in its own process, by `SCHEMATHESIS_HOOKS`."""

import os
import zlib

import schemathesis

KNOWN = {"job_id": os.environ["KNOWN_JOBS"].split(), "task": ["echo", "write", "orders"], "dataset": ["orders"]}


@schemathesis.hook
def before_call(context, case, kwargs):
    # The service would try to reach a generated address.
    if isinstance(case.body, dict):
        case.body.pop("webhook_url", None)
    elif "webhook_url" in str(case.body):
        case.body = {}

    # A made-up name is refused at the door, so most are swapped for real ones.
    for fields in (case.body, case.path_parameters):
        for field, names in KNOWN.items():
            if isinstance(fields, dict) and isinstance(fields.get(field), str):
                draw = zlib.crc32(ascii([fields, case.headers]).encode())
                if draw % 5:
                    fields[field] = names[draw // 5 % len(names)]
