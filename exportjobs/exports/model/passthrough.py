"""The one decision on whether a database's own CSV may go to the file unparsed, which halves an export's CPU time."""

from collections.abc import Sequence

from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.options import Options
from exportjobs.exports.model.request import ExportRequest

# The options that are known to leave a row as PostgreSQL writes it. The CSV writer itself looks for formulas.
_HARMLESS_OPTIONS = frozenset({"bom", "escape_formulas", "header", "timezone", "truncate"})
_DEFAULTS = Options()


def can_pass_through(
    request: ExportRequest, columns: Sequence[SourceColumn], source_timezone: str | None, has_declared_types: bool
) -> bool:
    """Whether the export wants each row exactly as PostgreSQL's COPY can write it."""
    options, kinds = request.options, {column.kind for column in columns}
    given = {name for name in options.__struct_fields__ if getattr(options, name) != getattr(_DEFAULTS, name)}
    moves_times = (options.timezone != "UTC" and Kind.TIMESTAMPTZ in kinds) or (
        bool(source_timezone or options.timezone != "UTC") and Kind.TIMESTAMP in kinds
    )
    return (
        request.format == "csv"
        and given - {"delimiter"} <= _HARMLESS_OPTIONS
        and options.separator == ","
        and not (moves_times or has_declared_types)
        and Kind.BYTES not in kinds  # COPY writes bytes as hex, and a file has base64.
        and len(columns) > 2  # A narrower row may need quotes so that it does not read as COPY's end mark.
    )
