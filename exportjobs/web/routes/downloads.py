"""The file routes. Downloads follow RFC 9110, which `werkzeug.utils.send_file` does not for ranges and conditions."""

import base64
import re
import time
import unicodedata
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO
from urllib.parse import quote

from werkzeug.exceptions import Forbidden, HTTPException, PreconditionFailed, RequestedRangeNotSatisfiable
from werkzeug.wrappers import Request, Response
from werkzeug.wsgi import ClosingIterator, wrap_file

from exportjobs.errors import FileGone, JobNotFound
from exportjobs.exports.formats import FORMATS
from exportjobs.results import links
from exportjobs.results.base import Results
from exportjobs.store import Record
from exportjobs.store.record import GONE
from exportjobs.store.rows import StoredFile
from exportjobs.web import zipped_parts
from exportjobs.web.call import Call
from exportjobs.web.dead_links import LinkExpired
from exportjobs.web.replies import PRIVATE, Reply, problem

_CHUNK = 256 << 10
_RANGE = re.compile(r"bytes=\s*([0-9]{0,30})-([0-9]{0,30})\s*", re.IGNORECASE)
_PLAIN_TYPE = re.compile(r"[\w.+-]+/[\w.+-]+(;[ -+\--~]{1,200})?", re.ASCII)
# A file is never sent with a type that a browser would run, such as HTML.
_RUNNABLE = re.compile(r"html|script|[/+]xml\b|xsl|^multipart", re.IGNORECASE)
_TYPES = {format.extension: format.media_type for format in FORMATS.values()} | {
    "csv": "text/csv; charset=utf-8",
    "gz": "application/gzip",
    "json": "application/json",
    "pdf": "application/pdf",
    "txt": "text/plain; charset=utf-8",
    "zip": "application/zip",
    "zst": "application/zstd",
}


def download(call: Call, job_id: str) -> Reply | Response:
    """Download a job's file, as its owner."""
    token = call.request.args.get("token")  # Links that 1.0.0 made have their token in the query.
    return _serve(call, call.job(job_id) if token is None else _linked_job(call, job_id, None, token), None)


def download_by_name(call: Call, job_id: str, name: str) -> Reply | Response:
    """Download one of a job's files by its name, as the job's owner. A result in parts also has a ZIP of them all."""
    return _serve(call, call.job(job_id), name)


def download_link(call: Call, job_id: str, token: str, name: str) -> Reply | Response:
    """Download a file through a signed link. This is a job's `result`, and it needs no login until it expires."""
    return _serve(call, _linked_job(call, job_id, name, token), name)


def erase(call: Call, job_id: str) -> Response:
    """Erase a job's file now. An admin may erase anyone's."""
    job = call.job(job_id, admin_too=True)
    call.jobs.erase(job.id, by=call.role_for(job))
    return Response(status=204, headers=PRIVATE)


def _linked_job(call: Call, job_id: str, name: str | None, token: str) -> Record:
    """Return the job that a signed link is for. An expired link still works for the job's signed-in owner."""
    expires = links.expiry(call.jobs.store, job_id, name, token)
    if expires is None:
        raise Forbidden("this link is not valid; the job's status has a fresh one")
    if expires >= time.time():
        return call.jobs.record(job_id)
    try:
        return call.job(job_id)
    except (HTTPException, JobNotFound):
        raise LinkExpired("this link has expired; the job's status has a fresh one") from None


def _serve(call: Call, job: Record, name: str | None) -> Reply | Response:
    """Send the named file or the ZIP of all parts, and record the download."""
    response: Reply | Response
    if job.files and name == zipped_parts.name(job.files):
        file, response = None, _send_zip(call, job, name)
    else:
        file = job.available_file(name)
        name, response = file.name, _send(call, file, is_watched=job.moves_cursor)
    if call.request.method == "GET" and response.status_code in (200, 206, 302):
        call.jobs.audit("download", job, file=name, range=call.request.headers.get("Range"))
        if response.status_code == 302:  # Only the bucket sees how the download ends.
            call.jobs.note_taken(job, file)
        elif job.moves_cursor and isinstance(response, Response) and _reaches_end(response):
            response.response = _before_last_chunk(response, lambda: call.jobs.note_taken(job, file))
    return response


def _reaches_end(response: Response) -> bool:
    return response.status_code == 200 or response.content_range.stop == response.content_range.length


def _before_last_chunk(response: Response, action: Callable[[], None]) -> ClosingIterator:
    """The response's body, which calls `action` once all the rest has been sent. A server may not ask for more."""
    body, encoded = response.response, response.iter_encoded()

    def chunks() -> Iterator[bytes]:
        held = b""
        for chunk in filter(None, encoded):
            if held:
                yield held
            held = chunk
        action()
        yield held

    return ClosingIterator(chunks(), getattr(body, "close", None))


def _send_zip(call: Call, job: Record, name: str) -> Response:
    """The ZIP is made as it is sent, so it has no length, digest or ranges."""
    call.jobs.files.open(job.available_files()[0]).close()  # If the files are gone, say so before the reply begins.
    body = zipped_parts.chunks(call.jobs.files, job)
    headers = [*PRIVATE, ("Accept-Ranges", "none"), ("Content-Disposition", _disposition(name))]
    return Response(body, headers=[*headers, ("Referrer-Policy", "no-referrer")], content_type=_TYPES["zip"])


def _send(call: Call, file: StoredFile, is_watched: bool) -> Reply | Response:
    """A body that `is_watched` passes through Python, where any other may be sent by the server itself."""
    jobs, request = call.jobs, call.request
    key, results = file.key, jobs.files.results
    kind = _content_type(file)
    disposition = _disposition(file.name)

    # After a redirect the bucket sends its own ETag, so we use that one too. If a condition names the file's SHA-256,
    # which the bucket does not know, we send the file ourselves.
    conditions = "".join(request.headers.get(header, "") for header in ("If-Match", "If-None-Match", "If-Range"))
    by_digest = file.sha256 in conditions
    url = results.direct_url(key, kind, disposition) if _may_redirect(request) and not by_digest else None
    if url and not conditions:
        return _redirect(url)
    etag = (not by_digest and _etag_of_bucket(results, key)) or f'"{file.sha256}"'
    if "If-Match" in request.headers and not request.if_match.contains(etag.strip('"')):
        raise PreconditionFailed("the file does not match If-Match")
    if request.if_none_match.contains_weak(etag.strip('"')):
        return Response(status=304, headers=[*PRIVATE, ("ETag", etag)])
    if url:
        return _redirect(url)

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
    source = jobs.files.open(file)
    body: Iterable[bytes]
    if part:
        headers.append(("Content-Range", f"bytes {part[0]}-{part[-1]}/{file.bytes}"))
        body = _read(source, part)  # uWSGI's file wrapper would send from the start of the file.
    elif request.method == "GET":
        is_direct = results.path and not is_watched
        body = wrap_file(request.environ, source, _CHUNK) if is_direct else _read(source, range(file.bytes))
    else:
        body = _read(source, range(0))
    return Response(body, 206 if part else 200, headers, content_type=kind, direct_passthrough=True)


def _content_type(file: StoredFile) -> str:
    if file.content_type and _PLAIN_TYPE.fullmatch(file.content_type) and not _RUNNABLE.search(file.content_type):
        return file.content_type
    return _TYPES.get(file.name.rpartition(".")[2].lower(), "application/octet-stream")


def _may_redirect(request: Request) -> bool:
    """wget and urllib would send their `Authorization` header on to the bucket, which would see it and refuse it."""
    headers = request.headers
    return request.method == "GET" and ("Authorization" not in headers or "redirect" in headers.get("Prefer", ""))


def _redirect(url: str) -> Response:
    return Response(status=302, headers=[*PRIVATE, ("Location", url)])


def _etag_of_bucket(results: Results, key: str) -> str | None:
    try:
        return results.etag(key)
    except FileNotFoundError:
        raise FileGone(GONE) from None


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
