"""What a place that takes files must do, and how a URL picks the kind of place."""

import enum
import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping
from importlib import import_module
from typing import Any, NamedTuple, Self

from exportjobs.errors import ConfigError, needs_extra, unknown

# The module and the class for each scheme. A module that needs a library has the name of the extra that installs it.
KINDS = {"s3": ("s3", "S3Place"), "sftp": ("sftp", "SftpPlace"), "file": ("folder", "FolderPlace")}

UNREACHABLE = "the destination cannot be reached"
REFUSES_LOGIN = "the destination refuses the service's credentials"
REFUSES_WRITE = "the destination does not let the service write there"
FULL = "the destination is full"

Read = Callable[[int], bytes]
ReadBlocks = Callable[[int], Iterator[bytes]]  # It takes the size of a block.


class Item(NamedTuple):
    """A file to deliver. `blocks` reads it from its start, and raises before the end unless the SHA-256 is right."""

    name: str
    bytes: int
    sha256: str
    blocks: ReadBlocks

    def compare(self, read: Read) -> "Found":
        """Compare it with a file of the same size, of which `read` returns so many more bytes."""
        return Found.SAME if all(read(len(block)) == block for block in self.blocks(1 << 20)) else Found.OTHER


class Found(enum.Enum):
    """What a place has under an item's name: nothing, the same content, other content, or it will not say."""

    NOTHING = enum.auto()
    SAME = enum.auto()
    OTHER = enum.auto()
    HIDDEN = enum.auto()


class Place(ABC):
    """A folder at a destination. The constructor only checks the options, and `with` connects for one attempt.

    A fault is raised as a `FollowUpError`, whose message names no host, path or credential.
    """

    def __init__(self, authority: str, folder: str) -> None:
        """`authority` is the part of the URL between `//` and the path. `folder` starts and ends with a slash."""
        self.authority, self.folder = authority, folder

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        return

    @abstractmethod
    def find(self, item: Item) -> Found: ...

    @abstractmethod
    def put(self, item: Item, drafts: list[str]) -> bool:
        """Make the whole file appear at once, and return True. Return False if its name is taken.

        A place that must first write under another name uses the last of `drafts`. Earlier attempts used the others.
        """

    @abstractmethod
    def check(self) -> None:
        """Show that files can be written, without leaving one that a receiver could pick up."""


def make(scheme: str, authority: str, folder: str, options: Mapping[str, Any]) -> Place:
    module, name = KINDS[scheme]
    with needs_extra(module):
        kind: Callable[..., Place] = getattr(import_module(f"{__package__}.{module}"), name)
    return kind(authority, folder, **known_options(options, kind))


def known_options(options: Mapping[str, Any], function: Callable[..., object]) -> dict[str, Any]:
    """A kind of destination's options are its keyword-only arguments. Return those that are plain values."""
    known = [name for name, each in inspect.signature(function).parameters.items() if each.kind is each.KEYWORD_ONLY]
    for name in options.keys() - known:
        raise ConfigError(unknown("option", name, known))
    return {name: value for name, value in options.items() if not callable(value)}
