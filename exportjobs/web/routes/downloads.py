"""The file routes. Downloads follow RFC 9110, which `werkzeug.utils.send_file` does not for ranges and conditions."""

import base64
import re
import unicodedata
from collections.abc import Iterator
from typing import BinaryIO
from urllib.parse import quote

from werkzeug.exceptions import PreconditionFailed, RequestedRangeNotSatisfiable
from werkzeug.wrappers import Request, Response
from werkzeug.wsgi import ClosingIterator, wrap_file

from exportjobs.web import links
from exportjobs.web.call import Call
from exportjobs.web.replies import PRIVATE, Reply, problem
from exportjobs.worker.ledger import file_of

_CHUNK = 256 << 10
_RANGE = re.compile(r"bytes=\s*([0-9]{0,30})-([0-9]{0,30})\s*", re.IGNORECASE)
# A type that a browser would run, such as HTML, is never named.
_TYPES = {
    "csv": "text/csv; charset=utf-8",
    "gz": "application/gzip",
    "json": "application/json",
    "jsonl": "application/jsonl",
    "parquet": "application/vnd.apache.parquet",
    "pdf": "application/pdf",
    "txt": "text/plain; charset=utf-8",
    "xlsx": "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
    "zip": "application/zip",
    "zst": "application/zstd",
}


def download(call: Call, job_id: str) -> Reply | Response:
    """Download a job's file, as its owner or with a signed link."""
    jobs, request = call.jobs, call.request
    if (token := request.args.get("token")) is not None:
        links.verify(jobs, job_id, token)
    job = call.job(job_id) if token is None else jobs.record(job_id)
    file = file_of(job)
    kind = _TYPES.get(file.name.rpartition(".")[2].lower(), "application/octet-stream")
    disposition, etag = _disposition(file.name), f'"{file.sha256}"'

    if "If-Match" in request.headers and not request.if_match.contains(file.sha256):
        raise PreconditionFailed("the file does not match If-Match")
    if request.if_none_match.contains_weak(file.sha256):
        return Response(status=304, headers=[*PRIVATE, ("ETag", etag)])
    if request.method == "GET" and (url := jobs.files.results.direct_url(jobs.files.key(job), kind, disposition)):
        return Response(status=302, headers=[*PRIVATE, ("Location", url)])

    part = _asked_part(request, file.bytes, etag)
    if part is not None and not part:
        refusal = problem(RequestedRangeNotSatisfiable(description=f"the file has {file.bytes} bytes"))
        refusal.headers.append(("Content-Range", f"bytes */{file.bytes}"))
        return refusal
    headers = [
        *PRIVATE,
        ("Accept-Ranges", "bytes"),
        ("Content-Disposition", disposition),
        ("Content-Length", str(len(part) if part else file.bytes)),
        ("ETag", etag),
        ("Referrer-Policy", "no-referrer"),
        ("Repr-Digest", f"sha-256=:{base64.b64encode(bytes.fromhex(file.sha256)).decode()}:"),
    ]
    source = jobs.open(job.id)
    if not part:
        body = wrap_file(request.environ, source, _CHUNK) if request.method == "GET" else _read(source, range(0))
        return Response(body, 200, headers, content_type=kind, direct_passthrough=True)
    headers.append(("Content-Range", f"bytes {part[0]}-{part[-1]}/{file.bytes}"))
    # Not the server's file wrapper: uWSGI's sends from the start of the file whatever its position.
    return Response(_read(source, part), 206, headers, content_type=kind, direct_passthrough=True)


def erase(call: Call, job_id: str) -> Response:
    """Erase a job's file now."""
    call.jobs.erase(call.job(job_id).id)
    return Response(status=204, headers=PRIVATE)


def _asked_part(request: Request, size: int, etag: str) -> range | None:
    """The bytes asked for, empty if the file has none of them. None means the whole file, as for several ranges."""
    asked = _RANGE.fullmatch(request.headers.get("Range", ""))
    if not asked or request.method != "GET" or request.headers.get("If-Range", etag).strip() != etag:
        return None
    first, last = asked.groups()
    if not first:
        return range(max(size - int(last), 0), size) if last and size else None
    if last and int(last) < int(first):
        return None
    return range(min(int(first), size), min(int(last) + 1, size) if last else size)


def _read(source: BinaryIO, part: range) -> ClosingIterator:
    def chunks() -> Iterator[bytes]:
        source.seek(part.start)
        for start in part[::_CHUNK]:
            yield source.read(min(_CHUNK, part.stop - start))

    return ClosingIterator(chunks(), source.close)


def _disposition(name: str) -> str:
    unaccented = "".join(char for char in unicodedata.normalize("NFKD", name) if not unicodedata.combining(char))
    plain = re.sub(r"[^A-Za-z0-9 ._+()-]", "_", unaccented)
    header = f'attachment; filename="{plain}"'
    return header if plain == name else f"{header}; filename*=UTF-8''{quote(name, safe='')}"
