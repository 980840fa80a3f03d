"""Datasets: tasks that write rows to a file. Follow one through `datasets`, a source, `exporter` and a format."""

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
