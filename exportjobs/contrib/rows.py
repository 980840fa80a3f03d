"""Choosing the kind of dataset for what `export` is given."""

import sys
from typing import Any

from exportjobs.errors import ConfigError
from exportjobs.exports import Dataset, RowsDataset


def dataset_of(name: str, rows: Any, session: Any, **options: Any) -> Dataset:
    """`rows` is a SQLAlchemy `select`, anything that a `RowsDataset` may return, or a function that returns that."""
    if "sqlalchemy" in sys.modules:
        from exportjobs.contrib.sqlalchemy import SelectDataset, is_select

        if is_select(rows):
            if (session := session or getattr(rows, "session", None)) is None:
                raise ConfigError("export needs session= to run a select, such as session=db.session")
            return SelectDataset(name, rows, session=session, **options)
    return RowsDataset(name, lambda ctx: rows() if callable(rows) else rows, **options)
