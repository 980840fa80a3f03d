"""Reading a request's JSON body, within limits."""

import json
from decimal import Decimal
from typing import IO, Any, NoReturn

from werkzeug.exceptions import LengthRequired, RequestEntityTooLarge
from werkzeug.wrappers import Request

from exportjobs.errors import InvalidRequest
from exportjobs.tasks.submission import MAX_REQUEST

MAX_DEPTH = 32


def read_object(request: Request) -> dict[str, Any]:
    """The body, whatever its `Content-Type`. Fractions become `Decimal`, so that no digit is lost."""
    data = _read(request)
    try:
        body = _decode(data.decode("utf-8-sig").strip() or "{}")
    except InvalidRequest:
        raise
    except RecursionError:
        _too_deep()
    except UnicodeDecodeError:
        raise InvalidRequest("the body must be JSON in UTF-8") from None
    except json.JSONDecodeError as error:
        raise InvalidRequest(f"the body is not valid JSON: {error}") from None
    except (ValueError, ArithmeticError):
        raise InvalidRequest("the body holds a number that is too long") from None
    if not isinstance(body, dict):
        raise InvalidRequest("the body must be a JSON object")
    if data.count(b"[") + data.count(b"{") > MAX_DEPTH:
        _check_depth(body)
    return body


def read_up_to(stream: IO[bytes], size: int) -> bytes:
    """Read `size` bytes, or all that there are. One `read` of a server's stream may return fewer."""
    data = bytearray()
    while len(data) < size and (more := stream.read(size - len(data))):
        data += more
    return bytes(data)


def _read(request: Request) -> bytes:
    length = request.content_length
    if length is None and "Transfer-Encoding" in request.headers and "wsgi.input_terminated" not in request.environ:
        # The server would give us an empty body, which is a request for everything.
        raise LengthRequired("this server cannot read a chunked body; send Content-Length")
    data = b""
    if (length or 0) <= MAX_REQUEST:
        try:
            data = read_up_to(request.stream, MAX_REQUEST + 1 if length is None else length)
        except Exception:  # Each server raises errors of its own here.
            raise InvalidRequest("the body was cut short, or its chunks are malformed") from None
    if max(length or 0, len(data)) > MAX_REQUEST:
        raise RequestEntityTooLarge(f"the body must be at most {MAX_REQUEST >> 20} MiB")
    if len(data) < (length or 0):
        raise InvalidRequest("the body is shorter than its Content-Length")
    return data


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Refuse a key that is given twice. Keeping only the last value could silently drop a filter."""
    result = dict(pairs)
    if len(result) < len(pairs):
        unseen = set(result)
        for name, _ in pairs:
            if name not in unseen:
                raise InvalidRequest(f"the body gives {name[:100]!r} twice")
            unseen.remove(name)
    return result


def _constant(name: str) -> NoReturn:
    raise InvalidRequest(f"the body is not valid JSON: {name} is not a JSON value")


_decode = json.JSONDecoder(parse_float=Decimal, parse_constant=_constant, object_pairs_hook=_object).decode


def _check_depth(body: object) -> None:
    level = [body]
    for _ in range(MAX_DEPTH):
        inside = (item for each in level for item in (each.values() if isinstance(each, dict) else each))  # type: ignore[attr-defined]
        level = [item for item in inside if isinstance(item, dict | list)]
    if level:
        _too_deep()


def _too_deep() -> NoReturn:
    raise InvalidRequest(f"the body must be nested at most {MAX_DEPTH} deep") from None
