"""Read exported files back with libraries that had no part in writing them.

Each reader takes the file's bytes and returns a list of rows, of which the first is the names.
"""

import csv
import gzip
import io
import json
import re

import openpyxl
import pyarrow.parquet
import zstandard

csv.field_size_limit(1 << 30)


def read(format, data, compression=None):
    readers = {"csv": read_csv, "jsonl": read_jsonl, "parquet": read_parquet, "xlsx": read_xlsx}
    return readers[format](decompress(data, compression))


def decompress(data, compression):
    if compression == "zstd":
        return zstandard.ZstdDecompressor().stream_reader(data).read()
    return gzip.decompress(data) if compression else data


def read_csv(data, delimiter=","):
    """Text, or None for a field that is empty and unquoted, which `csv` cannot tell before Python 3.13."""
    text, rows, position = data.decode(), [], 0
    for row in csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, strict=True):
        rows.append([])
        for value in row or [""]:
            quoted = text.startswith('"', position)
            rows[-1].append(value if value or quoted else None)
            position += len(value) + 1 + (2 + value.count('"') if quoted else 0)
    return rows


def read_jsonl(data):
    """With no rows there are no names either."""

    def refuse(word):
        raise ValueError(f"{word} is not JSON")

    objects = [json.loads(line, parse_constant=refuse) for line in data.splitlines()]
    assert all(list(each) == list(objects[0]) for each in objects)
    return [list(objects[0]), *(list(each.values()) for each in objects)] if objects else []


def read_parquet(data):
    table = parquet_table(data)
    return [table.column_names, *map(list, zip(*(column.to_pylist() for column in table.columns), strict=True))]


def parquet_table(data):
    return pyarrow.parquet.ParquetFile(io.BytesIO(data)).read()


def read_xlsx(data):
    """The rows of all sheets, under the header that each of them has."""
    sheets = [[[_value(cell) for cell in row] for row in sheet.iter_rows()] for sheet in workbook(data)]
    assert all(sheet[:1] == sheets[0][:1] for sheet in sheets)
    return sheets[0][:1] + [row for sheet in sheets for row in sheet[1:]]


def workbook(data):
    return openpyxl.load_workbook(io.BytesIO(data))


def _value(cell):
    """openpyxl leaves the format's `_x000B_` escapes to its caller."""
    assert cell.data_type != "f"
    if isinstance(cell.value, str):
        return re.sub(r"_x([0-9A-Fa-f]{4})_", lambda match: chr(int(match[1], 16)), cell.value)
    return cell.value
