"""A dataset's `filename=`: a template such as `orders-{date}`, with the job's time, id and params."""

import re
import string
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from exportjobs.errors import ConfigError, unknown
from exportjobs.exports.formats import COMPRESSIONS, FORMATS
from exportjobs.tasks.context import Context
from exportjobs.tasks.params import Params

EXTENSIONS = re.compile(rf"(?i)\.({'|'.join(FORMATS)}|zip)(\.({'|'.join(COMPRESSIONS.values())}))?$")


@dataclass(frozen=True)
class _JobTime:
    """`{date}` is the day on which the job was made. With a format, it has the time as well."""

    moment: datetime

    def __format__(self, format_spec: str) -> str:
        return format(self.moment, format_spec or "%Y-%m-%d")


class FileName(string.Formatter):
    def __init__(self, template: object, params: Params) -> None:
        if not (isinstance(template, str) and template.strip()):
            raise ConfigError("filename must be text, such as 'orders-{date}'")
        self._template = EXTENSIONS.sub("", template)  # The caller's format decides the extension.
        try:
            names = [name for _, name, _, _ in self.parse(template) if name is not None]
        except ValueError as error:
            raise ConfigError(f"filename {template!r} is wrong: {error}") from None
        for name in set(names) - {"date", "job_id", *params}:
            raise ConfigError(f"filename: {unknown('placeholder', name, ['date', 'job_id', *params])}")
        self._params = [params[name] for name in names if name in params]

    def stem(self, params: Mapping[str, Any], timezone: str, ctx: Context) -> str:
        """Return the name without its extension. A param hides `{date}` or `{job_id}` if it has that name."""
        values = {param.name: param.parse(params[param.name]) for param in self._params}  # A default may be text.
        return self.vformat(
            self._template,
            (),
            {"date": _JobTime(ctx.now.astimezone(ZoneInfo(timezone))), "job_id": ctx.job_id, **values},
        )

    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, list):
            return "-".join(self.format_field(item, format_spec) for item in value)
        if isinstance(value, datetime) and not format_spec:
            format_spec = "%Y-%m-%dT%H%M%S"  # Windows allows no colon in a name.
        return "" if value is None else format(value, format_spec)
