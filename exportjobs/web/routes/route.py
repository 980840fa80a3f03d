"""What the route table says of each route."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto

from werkzeug.wrappers import Response

from exportjobs.job import Job
from exportjobs.web.replies import Reply

FILE = "*/*"  # the `reply` of a download


class Access(Enum):
    PUBLIC = auto()
    SIGNED_IN = auto()
    SIGNED_IN_OR_LINK = auto()
    ADMIN = auto()


@dataclass(frozen=True, eq=False)
class Route:
    method: str
    path: str
    handler: Callable[..., Reply | Response]  # Its docstring describes the operation in OpenAPI.
    access: Access = Access.SIGNED_IN
    body: type | None = None
    takes: tuple[str, ...] = ()  # the names of its query and header parameters
    reply: type | str = Job  # the reply's type, or its media type
    statuses: tuple[int, ...] = (200,)  # OpenAPI adds the errors that its access, method, path and body imply.
