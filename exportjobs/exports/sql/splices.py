"""Owners that a query joins into text which the database then parses, as in `('["' || :owner || '"]')::jsonb`.

There an owner's own punctuation could spell another owner, or a JSON path's wildcard.
"""

import re

from exportjobs.exports.sql.query import Query
from exportjobs.exports.sql.rules import Rules
from exportjobs.exports.sql.uses import Use, use_of_call

JOINERS = {"concat", "concat_ws", "||"}
FORMATTERS = {"format", "printf"}
PARSED_TYPE = r"jsonb?|jsonpath|.*\[ \]"
# These functions take JSON or a JSON path as text.
PARSER = r"json|json_(contains|contains_path|overlaps|extract|value|query|exists|type|length|keys|each|tree)"
WITHIN_QUOTES, OUTSIDE_QUOTES = r'["\\\x00-\x1f]', r"[^\w-]"


def punctuation(query: Query, use: Use, rules: Rules) -> str | None:
    """Return a regular expression for the characters that are not plain text where the owner stands, if any are not."""
    if use.taker in FORMATTERS:
        return OUTSIDE_QUOTES if _is_parsed(use_of_call(query, use)) else None
    is_path = rules.arrows_take_paths and query.word(use.span.start - 1) in ("->", "->>")
    if not (is_path or (use.carriers & JOINERS and _is_parsed(use))):
        return None
    strings = (query.typed[at] for at in range(use.span.start, use.at) if query.typed[at].startswith("'"))
    return WITHIN_QUOTES if "".join(strings).count('"') % 2 else OUTSIDE_QUOTES


def _is_parsed(use: Use) -> bool:
    return bool(re.fullmatch(PARSER, use.taker)) or any(re.fullmatch(PARSED_TYPE, cast.type) for cast in use.casts)
