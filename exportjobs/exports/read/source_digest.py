"""Telling whether two reads are of the same source, so that a cursor or a resumed file may join them."""

import hashlib
import secrets
from collections.abc import Iterable

from exportjobs.exports.model.columns import SourceColumn
from exportjobs.exports.sources.source_state import Identity


def source_digest(identity: Identity, columns: Iterable[SourceColumn]) -> str:
    """Return a digest of a source and its columns. A source with a hidden view never has the same digest twice."""
    if identity.hidden_view:
        return secrets.token_hex(16)
    types = [(column.name, str(column.kind), column.precision, column.scale, column.unsigned) for column in columns]
    return hashlib.sha256(repr((identity.definition, types)).encode()).hexdigest()
