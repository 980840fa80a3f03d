"""Downloads by RFC 9110."""

import base64
import hashlib

import pytest
from hypothesis import given
from hypothesis import strategies as st
from werkzeug.test import Client

from exportjobs import create_app, open_access

TEXT = "0123456789"
DIGEST = hashlib.sha256(TEXT.encode())
ETAG = f'"{DIGEST.hexdigest()}"'


@pytest.fixture
def fetcher(jobs):
    http = Client(create_app(jobs, auth=open_access))

    def of(name="digits.csv.gz"):
        job = jobs.wait(jobs.submit("write", {"text": TEXT, "name": name}).id)
        return lambda headers=(), method="GET": http.open(
            f"/v1/jobs/{job.id}/file", method=method, headers=headers, buffered=True
        )

    return of


def test_a_download_is_a_private_attachment_with_its_digest(fetcher):
    fetch = fetcher()
    whole, head = fetch(), fetch({"Range": "bytes=0-1"}, "HEAD")
    assert (whole.text, head.text, head.status_code, head.headers) == (TEXT, "", 200, whole.headers)
    assert whole.headers["Repr-Digest"] == f"sha-256=:{base64.b64encode(DIGEST.digest()).decode()}:"
    assert (whole.headers["ETag"], whole.content_length, whole.content_type) == (ETAG, 10, "application/gzip")
    assert whole.headers["Content-Disposition"] == 'attachment; filename="digits.csv.gz"'
    assert whole.cache_control.private
    assert "Content-Encoding" not in whole.headers


def test_ranges_and_conditions(fetcher):
    fetch = fetcher()
    for headers, status, text in [
        ({"Range": "bytes=7-"}, 206, "789"),
        ({"Range": "bytes=-3"}, 206, "789"),
        ({"Range": "bytes=-99"}, 206, TEXT),
        ({"Range": "bytes=10-"}, 416, None),
        ({"Range": "bytes=-0"}, 416, None),
        ({"Range": "bytes=5-2"}, 200, TEXT),
        ({"Range": "rows=0-1"}, 200, TEXT),
        ({"Range": "bytes=0-1,4-5"}, 200, TEXT),
        ({"Range": "bytes=0-1", "If-Range": ETAG}, 206, "01"),
        ({"Range": "bytes=0-1", "If-Range": f"W/{ETAG}"}, 200, TEXT),
        ({"Range": "bytes=0-1", "If-Range": "Fri, 01 Jan 2100 00:00:00 GMT"}, 200, TEXT),
        ({"Range": "bytes=0-1", "If-Match": '"other"'}, 412, None),
        ({"If-Match": f"W/{ETAG}"}, 412, None),
        ({"If-Match": "*"}, 200, TEXT),
        ({"If-None-Match": f'"other", W/{ETAG}'}, 304, ""),
    ]:
        reply = fetch(headers)
        assert (reply.status_code, reply.text if status < 400 else None) == (status, text), headers
    assert fetch({"Range": "bytes=10-"}).headers["Content-Range"] == "bytes */10"


def test_any_range_is_those_bytes(fetcher, monkeypatch):
    monkeypatch.setattr("exportjobs.web.routes.downloads._CHUNK", 3)
    fetch = fetcher()

    @given(st.integers(0, 9), st.integers(0, 12))
    def check(first, more):
        reply = fetch({"Range": f"bytes={first}-{first + more}"})
        assert reply.text == TEXT[first : first + more + 1]
        assert reply.headers["Content-Range"] == f"bytes {first}-{min(first + more, 9)}/10"

    check()


def test_a_name_outside_ascii_has_both_forms_and_markup_is_never_named_as_such(fetcher):
    disposition = fetcher("你好 é.csv")().headers["Content-Disposition"]
    assert disposition == "attachment; filename=\"__ e.csv\"; filename*=UTF-8''%E4%BD%A0%E5%A5%BD%20%C3%A9.csv"
    assert fetcher("page.html")().content_type == "application/octet-stream"


def test_an_erased_file_is_gone(fetcher):
    fetch = fetcher()
    assert [fetch(method=method).status_code for method in ("DELETE", "GET", "DELETE")] == [204, 410, 410]
