"""The list of file formats. To add one, write a `Writer` in this folder and name it in `FORMATS`.

This module imports nothing else of ours, so that a request can be checked against it without loading polars.
"""

from dataclasses import dataclass


@dataclass(frozen=True)
class Format:
    writer: str  # Its `Writer` class, as `module:name` within this package.
    extension: str
    media_type: str
    label: str  # Its name in the console.
    menu_position: int = 99  # The console lists the formats in this order.
    compressible: bool = False  # A request may ask for gzip or zstd around it.
    resumable: bool = True  # Its writer has `checkpoint`.
    typed: bool = False  # A column has one type in the whole file, so a late value can make a second pass necessary.
    for_people: bool = False  # A queryset gives it labels, and not the names and values that programs want.
    writes_times_as_text: bool = True


FORMATS = {
    "csv": Format(
        "csv.writer:CsvWriter", "csv", "text/csv", label="CSV", menu_position=1, compressible=True, for_people=True
    ),
    "jsonl": Format(
        "jsonl:JsonLinesWriter", "jsonl", "application/jsonl", label="JSON Lines", menu_position=4, compressible=True
    ),
    "parquet": Format(
        "parquet.writer:ParquetWriter",
        "parquet",
        "application/vnd.apache.parquet",
        label="Parquet",
        menu_position=3,
        typed=True,
        writes_times_as_text=False,
    ),
    "xlsx": Format(
        "xlsx.writer:XlsxWriter",
        "xlsx",
        "application/vnd.openxmlformats-officedocument.spreadsheetml.sheet",
        label="Excel",
        menu_position=2,
        resumable=False,
        for_people=True,
        writes_times_as_text=False,
    ),
}
COMPRESSIONS = {"gzip": "gz", "zstd": "zst"}


def file_name(stem: str, format: str, compression: str | None) -> str:
    name = f"{stem}.{FORMATS[format].extension}"
    return f"{name}.{COMPRESSIONS[compression]}" if compression else name
