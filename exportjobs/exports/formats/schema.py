"""The column types of a typed format, which all the files of one export share."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import polars as pl


@dataclass
class Types:
    """The Parquet types that hold every value so far, by column name. Files that must agree share one of these."""

    schema: dict[str, "pl.DataType"] = field(default_factory=dict)
    # The columns that have had a value. The others may still take any type.
    filled: set[str] = field(default_factory=set)
    # For each decimal column, the digits that it needs before and after its point.
    digits: dict[str, tuple[int, int]] = field(default_factory=dict)
    widened: dict[str, bool] = field(default_factory=dict)  # The columns made text, and whether that was reported.
    changes: int = 0  # How often a type has changed. A file from before the last change must be written again.

    def dump(self) -> Any:
        """The same as plain values and bytes. An empty table carries the schema."""
        import polars as pl

        schema = pl.DataFrame(schema=self.schema).write_ipc(None).getvalue() if self.schema else b""
        return [schema, sorted(self.filled), self.digits, self.widened, self.changes]

    @classmethod
    def load(cls, dumped: Any) -> "Types":
        import polars as pl

        schema, filled, digits, widened, changes = dumped
        return cls(dict(pl.read_ipc(schema).schema) if schema else {}, set(filled), digits, widened, changes)
