"""What to read, and the SQL for it in each dialect."""

import re
from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import groupby
from typing import Any, NamedTuple

import msgspec

from exportjobs.exports.model.columns import SourceColumn

ORDERINGS = {"lt": "<", "lte": "<=", "gt": ">", "gte": ">="}
COMPARISONS = {"eq": "=", "ne": "<>", **ORDERINGS}


class Owner(str):
    """The type of `:owner`: text that must equal the tenant column exactly, whatever that column's type."""

    @staticmethod
    def mimics_number(text: object) -> bool:
        """Whether a database may read this owner as a number that is written otherwise, as it reads `007` as 7."""
        number = r"(?i)\s*[+-]?(\.?\d[\d_]*\.?[\d_]*(e[+-]?\d{1,4})?|0[xob][\da-f_]+)\s*"
        return bool(re.fullmatch(number, str(text))) and not re.fullmatch("0|-?[1-9][0-9]*", str(text))


class Value(NamedTuple):
    value: Any  # None, a `kind`, or a list of them
    kind: type  # a param's type, `Owner`, or in a condition also `time` or `bytes`
    many: bool = False  # a list param, even if it is None
    template: str = "{0}"  # in PostgreSQL, the SQL around its literal, in which `{1}` is `[]` for an array


class Condition(NamedTuple):
    column: SourceColumn
    operator: str  # one of COMPARISONS; "in", with a list; or "null", with a bool
    operand: Value


class AnyOf(NamedTuple):
    """Holds if all the conditions of any option do. If negated, holds for every other value, but not for NULL."""

    column: SourceColumn
    options: tuple[tuple[Condition, ...], ...]
    negated: bool = False


class Comparison(NamedTuple):
    """A filter that stands in a query, as the value of a param. `cell` is the query's own name for the column."""

    cell: str
    test: AnyOf
    timezone: str | None


@dataclass(frozen=True)
class Relation:
    """A table, or a query with the values of its params."""

    table: tuple[str, ...] = ()
    query: str = ""
    params: Mapping[str, Value] = field(default_factory=dict)


class Pages(NamedTuple):
    """A range of the pages of the one PostgreSQL table that a statement reads."""

    table: tuple[str, ...]
    test: str  # The SQL condition that the rows on those pages meet.


@dataclass(frozen=True)
class Select:
    relation: Relation
    available: tuple[SourceColumn, ...]  # all of the relation's, in its order
    columns: tuple[SourceColumn, ...]  # those to read
    where: tuple[Condition | AnyOf, ...] = ()
    order: tuple[tuple[SourceColumn, bool], ...] = ()  # true for descending
    limit: int | None = None  # 0 reads no rows
    offset: int | None = None
    is_one_block: bool = False  # a hint that the rows are a range of a key, sized to fill about one block
    for_csv: bool = False  # The answer of `can_pass_through`.
    pages: Pages | None = None
    timezone: str | None = None  # of the timestamps that are stored with none, if it is known
    cell: str = ""  # the SQL for the column, in a `Comparison`

    @cached_property
    def positions(self) -> dict[str, int]:
        return {column.name: index for index, column in enumerate(self.available)}

    @cached_property
    def namesakes(self) -> Counter[str]:
        return Counter(column.name.lower() for column in self.available)

    @property
    def is_as_typed(self) -> bool:
        """Whether this is a query's own rows and columns, in its own order, but for any limit."""
        return bool(self.relation.query) and self.columns == self.available and not (self.where or self.order)


@dataclass(frozen=True)
class Dialect:
    quote_mark: str
    quoted: str  # a pattern for strings and quoted names
    comment: str
    in_nothing: str  # `IN` and `NOT IN` with an empty list
    not_in_nothing: str
    has_arrays: bool = False
    folds_names: bool = False  # to lower case, unless they are quoted
    nests_comments: bool = False
    names_subquery_columns: bool = False

    def quote(self, *names: str) -> str:
        mark = self.quote_mark
        return ".".join(mark + name.replace(mark, mark * 2) + mark for name in names)

    def tokens(self, query: str) -> Iterator[str]:
        """Split a query so that each string, comment, word and `:name` is one piece."""
        token = re.compile(rf"{self.quoted}|{self.comment}|::|(?<![\w\]]):[^\W\d]\w*|\w[\w$]*|\s+|.", re.DOTALL)
        at = 0
        while match := token.match(query, at):
            end = _comment_end(query, at) if self.nests_comments and match[0].startswith("/*") else match.end()
            yield query[at:end]
            at = end

    def is_blank(self, token: str) -> bool:
        return token.isspace() or bool(re.match(self.comment, token, re.DOTALL))

    def statements(self, script: str) -> list[str]:
        """Split at the semicolons, and drop what holds only comments."""
        groups = (list(tokens) for is_end, tokens in groupby(self.tokens(script), ";".__eq__) if not is_end)
        return ["".join(tokens) for tokens in groups if not all(map(self.is_blank, tokens))]

    def param_names(self, query: str) -> set[str]:
        return {token[1:] for token in self.tokens(query) if _is_param(token)}


_STRINGS = r"""'[^']*(?:''[^']*)*'|"[^"]*(?:""[^"]*)*\""""
_ESCAPING = r"'(?:[^'\\]|\\.|'')*'"

POSTGRES = Dialect(
    quote_mark='"',
    quoted=rf"[eE]{_ESCAPING}|{_STRINGS}|(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)",
    comment=r"--[^\r\n]*|/\*",
    in_nothing="= ANY('{}')",
    not_in_nothing="<> ALL('{}')",
    has_arrays=True,
    folds_names=True,
    nests_comments=True,
    names_subquery_columns=True,
)
SQLITE = Dialect(
    quote_mark="`",  # SQLite reads an unknown name in double quotes as a string
    quoted=rf"{_STRINGS}|`[^`]*`|\[[^\]]*\]",
    comment=r"--[^\n]*|/\*.*?(?:\*/|\Z)",
    in_nothing="IN ()",
    not_in_nothing="NOT IN ()",
)
MYSQL = Dialect(
    quote_mark="`",
    quoted=rf"""{_ESCAPING}|"(?:[^"\\]|\\.|"")*"|(?:`[^`]*`)+""",
    comment=r"(?:--(?=\s|\Z)|#)[^\n]*|/\*.*?\*/",
    in_nothing="IN (SELECT NULL FROM DUAL WHERE FALSE)",
    not_in_nothing="NOT IN (SELECT NULL FROM DUAL WHERE FALSE)",
)


class Sql:
    """Writes one statement, whole or clause by clause.

    `bind` gives the SQL that stands for a value: a numbered placeholder, or the driver's own literal. The text that
    comes out is final, so a `%` in it must not be read as a placeholder.
    """

    def __init__(self, dialect: Dialect, bind: Callable[[Value], str]) -> None:
        self.dialect, self.bind = dialect, bind

    def relation(self, relation: Relation) -> str:
        """A statement for all of a relation. A query comes out as typed, less its final semicolon."""
        if relation.table:
            return f"SELECT * FROM {self.dialect.quote(*relation.table)}"
        tokens = list(self.dialect.tokens(relation.query))
        code = [at for at, token in enumerate(tokens) if not self.dialect.is_blank(token)]
        while code and tokens[code[-1]] == ";":
            code.pop()
        words = [tokens[at].lower() for at in code]
        for index, at in enumerate(code):
            if not _is_param(tokens[at]):
                continue
            value = relation.params[tokens[at][1:]]
            enclosed = words[index - 1 : index + 2 : 2] == ["(", ")"]
            first = index - enclosed - 1
            if value.kind is Comparison:
                cell, test, timezone = value.value
                passes = self.test(Select(relation, (), (), timezone=timezone, cell=cell), test._replace(negated=False))
                tokens[at] = f"(NOT {passes})" if test.negated else passes  # As typed, it is NULL for a NULL.
            elif first > 0 and words[first] == "in":
                negated = words[first - 1] == "not"
                start, end = code[first - negated], code[index + enclosed] + 1
                tokens[start:end] = [self.among(value, negated), *[""] * (end - start - 1)]
            elif isinstance(value.value, list) and not self.dialect.has_arrays:
                tokens[at] = self.bind(Value(msgspec.json.encode(value.value).decode(), str))
            else:
                tokens[at] = self.bind(value)
        return "".join(tokens[: max(code, default=-1) + 1])

    def select(self, select: Select, expressions: Sequence[str] | None = None) -> str:
        """The whole statement. `expressions`, built on `column`, take the place of the plain columns."""
        prefix, source = self.source(select)
        listed = ", ".join(expressions or [self.column(select, column) for column in select.columns])
        where = " AND ".join(self.tests(select))
        order = ", ".join(self.sort_key(select, column) + " DESC" * descending for column, descending in select.order)
        clauses = {"WHERE": where, "ORDER BY": order, "LIMIT": select.limit, "OFFSET": select.offset}
        tail = "".join(f" {keyword} {clause}" for keyword, clause in clauses.items() if clause not in ("", None))
        return f"{prefix}SELECT {listed} FROM {source}{tail}"

    def source(self, select: Select) -> tuple[str, str]:
        """What must stand before SELECT, and what stands after FROM. The rows are named `q`."""
        if select.relation.table:
            return "", f"{self.dialect.quote(*select.relation.table)} AS q"
        query = self.subquery(select)
        names = ", ".join(self.alias(select, column) for column in select.available)
        if self.dialect.names_subquery_columns:
            return "", f"({query}) AS q({names})"
        return f"WITH exportjobs_rows({names}) AS ({query}) ", "exportjobs_rows AS q"

    def subquery(self, select: Select) -> str:
        """The query, such that it gives the same rows in parentheses as it does alone."""
        return self.relation(select.relation)

    def column(self, select: Select, column: SourceColumn) -> str:
        if select.cell:
            return select.cell
        if select.relation.table:
            return f"q.{self.dialect.quote(column.name)}"
        return f"q.{self.alias(select, column)}"

    def alias(self, select: Select, column: SourceColumn) -> str:
        """A query's columns go by position, since its own names may repeat."""
        return f"exportjobs_{select.positions[column.name]}"

    def sort_key(self, select: Select, column: SourceColumn) -> str:
        return self.column(select, column)

    def tests(self, select: Select) -> list[str]:
        return [self.test(select, test) for test in select.where]

    def test(self, select: Select, test: Condition | AnyOf) -> str:
        if isinstance(test, Condition):
            return self.condition(select, test)
        passes = _either([" AND ".join(self.condition(select, each) for each in option) for option in test.options])
        if not test.negated:
            return passes
        has_value = self.condition(select, Condition(test.column, "null", Value(False, bool)))
        return f"{has_value} AND NOT coalesce({passes}, 1 = 0)"

    def condition(self, select: Select, condition: Condition) -> str:
        return self.compare(self.column(select, condition.column), condition.operator, condition.operand)

    def compare(self, expression: str, operator: str, operand: Value) -> str:
        if operator == "null":
            return f"{expression} IS {'' if operand.value else 'NOT '}NULL"
        if operator == "in":
            return f"{expression} {self.among(operand)}"
        return f"{expression} {COMPARISONS[operator]} {self.bind(operand)}"

    def among(self, value: Value, negated: bool = False) -> str:
        items = value.value if isinstance(value.value, list) else [value.value]
        if not items:
            return self.dialect.not_in_nothing if negated else self.dialect.in_nothing
        listed = ", ".join(self.bind(value._replace(value=item, many=False)) for item in items)
        return f"{'NOT ' * negated}IN ({listed})"

    def outer_words(self, query: str) -> set[str]:
        return {word for _, word in self.outer(query)}

    def split(self, query: str, words: set[str]) -> tuple[str, str]:
        """Cut a query before the first of these words that stands outside all parentheses."""
        at = next((at for at, word in self.outer(query) if word in words), len(query))
        return query[:at], query[at:]

    def outer(self, query: str) -> Iterator[tuple[int, str]]:
        """The code that stands outside all parentheses, and the outermost of those: each token's place and word."""
        at = depth = 0
        for token in self.dialect.tokens(query):
            depth -= token == ")"
            if not depth and not self.dialect.is_blank(token):
                yield at, token.lower()
            depth += token == "("
            at += len(token)


def _either(options: Sequence[str]) -> str:
    """Join with OR as a balanced tree, since SQLite limits the depth of an expression."""
    half = len(options) // 2
    return f"({_either(options[:half])} OR {_either(options[half:])})" if half else f"({options[0]})"


def _is_param(token: str) -> bool:
    return token.startswith(":") and token not in (":", "::")


def _comment_end(query: str, start: int) -> int:
    depth = 0
    for mark in re.finditer(r"/\*|\*/", query[start:]):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return start + mark.end()
    return len(query)
