"""Where jobs' files are kept: a folder, or S3."""

from pathlib import Path

from exportjobs.errors import ConfigError
from exportjobs.results.base import Results, Upload
from exportjobs.results.folder import Folder

__all__ = ["Results", "Upload", "open_results"]


def open_results(location: str) -> Results:
    if location.lower().startswith("s3://"):
        from exportjobs.results.s3 import Bucket

        return Bucket(location)
    if "://" in location:
        raise ConfigError("the setting results must be a folder or start with s3://")
    return Folder(Path(location))
