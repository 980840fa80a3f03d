"""The list of file formats. To add one, write a `Writer` in this folder and name it in `FORMATS`.

This module imports nothing else of ours, so that a request can be checked against it without loading polars.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    writer: str  # Its `Writer` class, as `module:name` within this package.
    extension: str
    compressible: bool = False  # A request may ask for gzip or zstd around it.
    resumable: bool = True  # Its writer has `checkpoint`.
    typed: bool = False  # A column has one type in the whole file, so a late value can make a second pass necessary.
    writes_times_as_text: bool = True


FORMATS = {
    "csv": Format("csv:CsvWriter", "csv", compressible=True),
    "jsonl": Format("jsonl:JsonLinesWriter", "jsonl", compressible=True),
    "parquet": Format("parquet.writer:ParquetWriter", "parquet", typed=True, writes_times_as_text=False),
    "xlsx": Format("xlsx.writer:XlsxWriter", "xlsx", resumable=False, writes_times_as_text=False),
}
COMPRESSIONS = {"gzip": "gz", "zstd": "zst"}


def file_name(stem: str, format: str, compression: str | None) -> str:
    name = f"{stem}.{FORMATS[format].extension}"
    return f"{name}.{COMPRESSIONS[compression]}" if compression else name
