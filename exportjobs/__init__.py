"""Big exports and other long jobs behind a Python web API, with no broker."""

from importlib import import_module
from typing import TYPE_CHECKING

from exportjobs.errors import (
    Canceled,
    ConfigError,
    ExportJobsError,
    FileGone,
    InvalidRequest,
    JobError,
    JobNotFound,
    KeyConflict,
    Outage,
    OwnerLimit,
    QueueFull,
    Unavailable,
    WrongState,
)
from exportjobs.job import Job, State

if TYPE_CHECKING:
    from exportjobs.client import Client
    from exportjobs.contrib.wsgi import Background
    from exportjobs.exports import Bundle, Column, RowsDataset, SqlDataset, TablesBundle
    from exportjobs.exports.datasets.direct_write import write
    from exportjobs.manager import Manager
    from exportjobs.tasks.context import Context
    from exportjobs.web import Caller, Site, api_keys, create_app, open_access

# Loaded on first use, so that a poller does not pay for the server, nor a server for the client.
_HOMES = {
    "Background": "contrib.wsgi",
    "Bundle": "exports",
    "Caller": "web",
    "Client": "client",
    "Column": "exports",
    "Context": "tasks.context",
    "Manager": "manager",
    "RowsDataset": "exports",
    "Site": "web",
    "SqlDataset": "exports",
    "TablesBundle": "exports",
    "api_keys": "web",
    "create_app": "web",
    "open_access": "web",
    "write": "exports.datasets.direct_write",
}

__all__ = [
    "Background",
    "Bundle",
    "Caller",
    "Canceled",
    "Client",
    "Column",
    "ConfigError",
    "Context",
    "ExportJobsError",
    "FileGone",
    "InvalidRequest",
    "Job",
    "JobError",
    "JobNotFound",
    "KeyConflict",
    "Manager",
    "Outage",
    "OwnerLimit",
    "QueueFull",
    "RowsDataset",
    "Site",
    "SqlDataset",
    "State",
    "TablesBundle",
    "Unavailable",
    "WrongState",
    "api_keys",
    "create_app",
    "open_access",
    "write",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'exportjobs' has no attribute {name!r}")
        return getattr(import_module(f"exportjobs.{_HOMES[name]}"), name)
