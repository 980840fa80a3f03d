"""A dataset's `filename=`: a template such as `orders-{date}`, with the day of the export and its params."""

import re
import string
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from zoneinfo import ZoneInfo

from exportjobs.errors import ConfigError, unknown
from exportjobs.exports.formats import COMPRESSIONS, FORMATS
from exportjobs.tasks.params import Params

EXTENSIONS = re.compile(rf"(?i)\.({'|'.join(FORMATS)}|zip)(\.({'|'.join(COMPRESSIONS.values())}))?$")


class FileName(string.Formatter):
    def __init__(self, template: object, params: Params) -> None:
        if not (isinstance(template, str) and template.strip()):
            raise ConfigError("filename must be text, such as 'orders-{date}'")
        self._template = EXTENSIONS.sub("", template)  # The caller's format decides the extension.
        try:
            names = [name for _, name, _, _ in self.parse(template) if name is not None]
        except ValueError as error:
            raise ConfigError(f"filename {template!r} is wrong: {error}") from None
        for name in set(names) - {"date", *params}:
            raise ConfigError(f"filename: {unknown('placeholder', name, ['date', *params])}")
        self._params = [params[name] for name in names if name in params]

    def stem(self, params: Mapping[str, Any], timezone: str) -> str:
        """The name without its extension. `{date}` is today in that zone, unless a param has that name."""
        values = {param.name: param.parse(params[param.name]) for param in self._params}  # A default may be text.
        return self.vformat(self._template, (), {"date": datetime.now(ZoneInfo(timezone)).date(), **values})

    def format_field(self, value: Any, format_spec: str) -> str:
        if isinstance(value, list):
            return "-".join(self.format_field(item, format_spec) for item in value)
        if isinstance(value, datetime) and not format_spec:
            format_spec = "%Y-%m-%dT%H%M%S"  # Windows allows no colon in a name.
        return "" if value is None else format(value, format_spec)
