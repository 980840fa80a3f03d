"""A destination's URL, whose path may hold placeholders such as `{date}`."""

import re
import string
from collections.abc import Mapping
from datetime import datetime
from typing import Any
from urllib.parse import unquote
from zoneinfo import ZoneInfo

from exportjobs.deliveries import place
from exportjobs.errors import ConfigError, unknown
from exportjobs.job import Job

_URL = re.compile(r"(?s)(?P<scheme>[A-Za-z0-9]+)://(?P<authority>[^/]*)(?P<path>/.*)?")
_EXPECTED = "s3://BUCKET/FOLDER/, sftp://USER@HOST/FOLDER/, file:///FOLDER/ or mailto:ADDRESS"
_ESCAPED = re.compile(r"[^\w@+,. -]|^\.|[. ]$")  # This finds each character of a value that is not written as it is.


class Address:
    """A parsed URL. Its errors never show the URL, which may hold a password."""

    def __init__(self, url: object) -> None:
        match = _URL.fullmatch(url.strip()) if isinstance(url, str) else None
        if not match or match["scheme"].lower() not in place.KINDS:
            raise ConfigError(f"the URL must look like {_EXPECTED}")
        self.scheme, self.authority, self.path = match["scheme"].lower(), match["authority"], match["path"] or "/"
        if "{" in self.authority.rpartition("@")[2]:
            raise ConfigError("only the URL's path takes placeholders; for a bucket or a host, give a function")
        if "?" in self.path:
            raise ConfigError("the URL takes no query; give each option by its name")
        try:
            self._pieces = list(string.Formatter().parse(self.path))
        except ValueError as error:
            raise ConfigError(f"the URL's path is wrong: {error}") from None
        for _, name, format_spec, conversion in self._pieces:
            if name == "" or conversion or (format_spec and name != "date"):
                raise ConfigError("a placeholder is a name, as in {owner}, or a date with a format, as in {date:%Y/%m}")

    @property
    def placeholders(self) -> set[str]:
        return {name for _, name, _, _ in self._pieces if name}

    @property
    def file_name(self) -> str:
        """The end of the path if it has an extension, as a file's name does. Any other path is that of a folder."""
        last = self.path.rpartition("/")[2]
        return last if "." in last else ""

    @property
    def root(self) -> str:
        """The folder before the first placeholder. All that is delivered here is inside it."""
        start = self._literal(self._pieces[0][0])
        return start[: start.rindex("/") + 1] if self.placeholders or self.file_name else as_folder(start)

    def filled(self, moment: datetime, values: Mapping[str, Any]) -> str:
        """Return the path, in which no value can add a folder or lead out of one."""
        path = ""
        for text, name, format_spec, _ in self._pieces:
            path += self._literal(text)
            if name == "date":
                path += format(moment, format_spec or "%Y-%m-%d")
            elif name is not None:
                path += _segment(name, values)
        return path

    def public_url(self, path: str) -> str:
        """The URL of a path here, without the user and the password."""
        return f"{self.scheme}://{self.authority.rpartition('@')[2]}{path}"

    def _literal(self, text: str) -> str:
        """As in the AWS command line, the path of an `s3://` URL has no escapes."""
        return text if self.scheme == "s3" else unquote(text)

    def place(self, folder: str, options: Mapping[str, Any]) -> place.Place:
        return place.make(self.scheme, self.authority, folder, options)


def as_folder(path: str) -> str:
    return path if path.endswith("/") else f"{path}/"


def local_time(job: Job, context: Mapping[str, Any]) -> datetime:
    """When the job was made, in the zone that `{date}` in a file's name has too."""
    zone = (job.request or {}).get("options", {}).get("timezone") or context.get("timezone") or "UTC"
    return job.created_at.astimezone(ZoneInfo(zone))


def _segment(name: str, values: Mapping[str, Any]) -> str:
    """Percent escapes keep any two values apart, and Hive, Spark and DuckDB read them back."""
    if name not in values:
        raise ConfigError(f"its path has {{{name}}}, and the job has {unknown('value', name, ['date', *values])}")
    value = values[name]
    if isinstance(value, bool) or not isinstance(value, str | int) or value == "":
        raise ConfigError(f"its path has {{{name}}}, which must be text or an integer, and not empty")
    return _ESCAPED.sub(lambda match: "".join(f"%{byte:02X}" for byte in match[0].encode()), str(value))
