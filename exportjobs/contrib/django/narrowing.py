"""Giving a queryset the filters, order and limit that the database is to apply."""

from functools import reduce
from operator import and_, or_
from typing import Any

from django.db.models import Q

from exportjobs.contrib.django.plain import can_stream
from exportjobs.contrib.orm.query import Narrowing, Test
from exportjobs.exports.sql.select import AnyOf


def can_narrow(queryset: Any) -> bool:
    """Whether a filter only removes rows, and an ordering only moves them."""
    query = queryset.query
    has_window = any(each.contains_over_clause for each in query.annotations.values())
    is_fixed = query.is_sliced or query.combinator or query.distinct_fields or query.extra or has_window
    # The columns of an ordering take part in DISTINCT and GROUP BY.
    terms = {term.lstrip("-") if isinstance(term, str) else None for term in query.order_by}
    merges = (query.distinct or query.group_by) and not query.default_cols
    if query.distinct and not terms and query.default_ordering:
        terms = {term.lstrip("-") if isinstance(term, str) else None for term in query.get_meta().ordering}
    is_order_free = not merges or terms <= {*query.values_select, *query.annotation_select}
    return bool(can_stream(queryset) and not is_fixed and is_order_free)


def narrowed(queryset: Any, narrowing: Narrowing) -> Any:
    if narrowing.tests:
        queryset = queryset.filter(*map(_q, narrowing.tests))
    if narrowing.order:
        queryset = queryset.order_by(*("-" * descending + name for name, descending in narrowing.order))
    return queryset


def limited(queryset: Any, limit: int | None) -> Any:
    return queryset[:limit] if limit and can_stream(queryset) and not queryset.query.select_for_update else queryset


def _q(test: Test) -> Q:
    name = test.column.name
    if isinstance(test, AnyOf):
        passes = reduce(or_, (reduce(and_, map(_q, option)) for option in test.options))
        return Q((f"{name}__isnull", False)) & ~passes if test.negated else passes
    if test.operator == "ne":
        return Q((f"{name}__lt", test.operand.value)) | Q((f"{name}__gt", test.operand.value))
    lookup = {"eq": "exact", "null": "isnull"}.get(test.operator, test.operator)
    return Q((f"{name}__{lookup}", test.operand.value))
