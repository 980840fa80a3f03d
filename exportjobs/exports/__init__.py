"""Datasets: tasks that write rows to a file. Follow one through `dataset`, `pipeline`, a source and a format."""

from exportjobs.exports.dataset import Dataset, DatasetInfo
from exportjobs.exports.request import ExportRequest
from exportjobs.exports.rows_dataset import RowsDataset
from exportjobs.exports.sql_dataset import SqlDataset, tables_of

__all__ = ["Dataset", "DatasetInfo", "ExportRequest", "RowsDataset", "SqlDataset", "tables_of"]
