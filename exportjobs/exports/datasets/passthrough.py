"""Deciding the form in which a database sends its rows. PostgreSQL's own CSV, left unparsed, halves our CPU time."""

from collections.abc import Sequence

from exportjobs.exports.formats import FORMATS
from exportjobs.exports.model.columns import Kind, SourceColumn
from exportjobs.exports.model.options import Options
from exportjobs.exports.model.request import ExportRequest

# The options that are known to leave a row as PostgreSQL writes it. The CSV writer itself looks for formulas.
_HARMLESS_OPTIONS = frozenset({"bom", "escape_formulas", "header", "timezone", "truncate"})
_DEFAULTS = Options()


def can_pass_through(
    request: ExportRequest,
    columns: Sequence[SourceColumn],
    source_timezone: str | None,
    has_declared_types: bool,
    keys: Sequence[SourceColumn] = (),
) -> bool:
    """Whether the export wants each row exactly as PostgreSQL's COPY can write it."""
    options, kinds = request.options, {column.kind for column in columns}
    given = {name for name in options.__struct_fields__ if getattr(options, name) != getattr(_DEFAULTS, name)}
    # A time in an hour that the source's zone repeats or skips must be placed by our rules, and not by the server's. A
    # key must be read as it is stored.
    moves_times = (source_timezone not in (None, "UTC") and Kind.TIMESTAMP in kinds) or (
        source_timezone and any(key.kind is Kind.TIMESTAMP for key in keys)
    )
    return (
        request.format == "csv"
        and given - {"delimiter"} <= _HARMLESS_OPTIONS
        and options.separator == ","
        and not (moves_times or has_declared_types)
        and Kind.BYTES not in kinds  # COPY writes bytes as hex, and a file has base64.
        and len(columns) > 2  # A narrower row may need quotes so that it does not read as COPY's end mark.
    )


def wants_native_times(request: ExportRequest, source_timezone: str | None) -> bool:
    """Whether the export computes with its timestamps, so that their text would only have to be parsed."""
    moves_times = request.options.timezone != "UTC" or source_timezone not in (None, "UTC")
    return moves_times or not FORMATS[request.format].writes_times_as_text
