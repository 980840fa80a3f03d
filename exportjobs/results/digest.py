"""SHA-256 that another process can go on with.

hashlib cannot give up its state, so a resumed file would have to be read again at each restart. This calls the
OpenSSL that hashlib itself is linked to, through the functions and the struct that its `sha.h` declares.
"""

import ctypes
import hashlib
import importlib.util
from functools import cache
from typing import Any


class _Context(ctypes.Structure):
    _fields_ = (
        ("words", ctypes.c_uint32 * 10),  # The eight words of the hash, and two of the length in bits.
        ("block", ctypes.c_ubyte * 64),
        ("used", ctypes.c_uint),
        ("digest_size", ctypes.c_uint),
    )


class Sha256:
    """Where OpenSSL cannot be reached, hashlib does the work and `state` gives None."""

    def __init__(self) -> None:
        self._openssl, self._context, self._plain = _openssl(), _Context(), hashlib.sha256()
        if self._openssl:
            self._openssl.SHA256_Init(ctypes.byref(self._context))

    def update(self, data: memoryview) -> None:
        if self._openssl:
            self._openssl.SHA256_Update(ctypes.byref(self._context), data.tobytes(), ctypes.c_size_t(data.nbytes))
        else:
            self._plain.update(data)

    def hexdigest(self) -> str:
        return _final(self._openssl, self._context) if self._openssl else self._plain.hexdigest()

    def state(self) -> Any:
        context = self._context
        return [list(context.words), bytes(context.block)[: context.used].hex()] if self._openssl else None

    def restore(self, state: Any) -> bool:
        """Go on from what `state` gave, or return False if that cannot be done here."""
        if not (state and self._openssl):
            return False
        block = bytes.fromhex(state[1])
        self._context.words[:] = state[0]
        self._context.block[: len(block)] = block
        self._context.used = len(block)
        return True


def _final(openssl: ctypes.CDLL, context: _Context) -> str:
    digest = ctypes.create_string_buffer(32)
    openssl.SHA256_Final(digest, ctypes.byref(_Context.from_buffer_copy(context)))
    return digest.raw.hex()


@cache
def _openssl() -> ctypes.CDLL | None:
    """A lookup in hashlib's extension module also searches the libraries that it is linked to."""
    spec = importlib.util.find_spec("_hashlib")
    try:
        openssl, context = ctypes.CDLL(spec.origin if spec and spec.has_location else None), _Context()
        openssl.SHA256_Init(ctypes.byref(context))
        openssl.SHA256_Update(ctypes.byref(context), b"abc", ctypes.c_size_t(3))
        as_declared = (context.words[8], bytes(context.block)[: context.used]) == (24, b"abc")
        return openssl if as_declared and _final(openssl, context) == hashlib.sha256(b"abc").hexdigest() else None
    except (OSError, AttributeError):
        return None
