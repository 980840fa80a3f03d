"""Datasets: tasks that write rows to a file. Follow one through `datasets`, `sources`, `write` and `formats`.

The names here are loaded at first use, so that the command can list the formats without loading the rest.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from exportjobs.exports.datasets.base import Dataset, DatasetInfo
    from exportjobs.exports.datasets.bundle import Bundle
    from exportjobs.exports.datasets.rows import RowsDataset
    from exportjobs.exports.datasets.sql import SqlDataset
    from exportjobs.exports.datasets.tables import TablesBundle, tables_of
    from exportjobs.exports.model.declared import Column
    from exportjobs.exports.model.request import ExportRequest

__all__ = [
    "Bundle",
    "Column",
    "Dataset",
    "DatasetInfo",
    "ExportRequest",
    "RowsDataset",
    "SqlDataset",
    "TablesBundle",
    "tables_of",
]

_HOMES = {
    "Dataset": "datasets.base",
    "DatasetInfo": "datasets.base",
    "Bundle": "datasets.bundle",
    "RowsDataset": "datasets.rows",
    "SqlDataset": "datasets.sql",
    "TablesBundle": "datasets.tables",
    "tables_of": "datasets.tables",
    "Column": "model.declared",
    "ExportRequest": "model.request",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
