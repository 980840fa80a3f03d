"""SHA-256 that another process can go on with.

hashlib cannot give up its state, so a resumed file would have to be read again at each restart. This calls the
OpenSSL that hashlib itself is linked to, through the functions and the struct that its `sha.h` declares. Nothing is
taken on trust: the library must first pass a test against hashlib, and a state must give the hash that it gave before.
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
        ("spare", ctypes.c_ubyte * 400),  # A library whose struct is larger must fail the test, not overrun this one.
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
        """The standard's eight words, the bytes after the last whole block, and the hash. None depends on the CPU."""
        context = self._context
        return (
            [context.words[:8], bytes(context.block)[: context.used].hex(), self.hexdigest()] if self._openssl else None
        )

    def restore(self, state: Any, size: int) -> bool:
        """Go on from what `state` gave after `size` bytes, or return False if that cannot be done here."""
        if not self._openssl:
            return False
        context = _Context.from_buffer_copy(self._context)
        try:
            words, block, expected = state
            context.words[:] = [*words, size * 8 % 2**32, size * 8 >> 32]
            context.used = size % 64
            context.block[: context.used] = bytes.fromhex(block)
        except (TypeError, ValueError):
            return False
        if _final(self._openssl, context) != expected:
            return False
        self._context = context
        return True


def _final(openssl: ctypes.CDLL, context: _Context) -> str:
    digest = ctypes.create_string_buffer(32)
    openssl.SHA256_Final(digest, ctypes.byref(_Context.from_buffer_copy(context)))
    return digest.raw.hex()


@cache
def _openssl() -> ctypes.CDLL | None:
    """A lookup in hashlib's extension module also searches the libraries that it is linked to."""
    sample = bytes(range(131))  # This is two blocks and three bytes.
    try:
        spec = importlib.util.find_spec("_hashlib")
        openssl, context = ctypes.CDLL(spec.origin if spec and spec.has_location else None), _Context()
        openssl.SHA256_Init(ctypes.byref(context))
        openssl.SHA256_Update(ctypes.byref(context), sample, ctypes.c_size_t(len(sample)))
        found = (context.words[8:], bytes(context.block)[: context.used], any(context.spare))
        as_declared = found == ([len(sample) * 8, 0], sample[128:], False)
        return openssl if as_declared and _final(openssl, context) == hashlib.sha256(sample).hexdigest() else None
    except (OSError, AttributeError, ValueError):
        return None
