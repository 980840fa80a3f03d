"""SQLAlchemy's selects as datasets, in versions 1.4 and 2."""

from exportjobs.contrib.sqlalchemy.dataset import SelectDataset
from exportjobs.contrib.sqlalchemy.query import is_select

__all__ = ["SelectDataset", "is_select"]
