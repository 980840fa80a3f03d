"""A user's query as words in nested groups, in which spans can be replaced while the rest stays as it was typed.

This is no full parser. It finds where an expression begins and ends, and which clause it is in. A span is a `range` of
positions in `Query.words`.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from exportjobs.exports.sql.lexer import Dialect, is_param

CLOSERS = {"(": ")", "[": "]", "case": "end"}
CONDITIONS = {"where", "on", "having"}
COMPOUNDS = {"union", "except", "intersect"}
CLAUSES = {"select", "values", "join", "set", *CONDITIONS}
LATER_CLAUSES = {"from", "into", "group", "order", "limit", "offset", "fetch", "window"}  # Some are in calls too.
LOGIC = {"and", "or", "xor", "not"}
JOINS = {"left", "right", "inner", "full", "cross", "natural", "straight_join"}
# Each of these ends one term and may begin another.
BOUNDARIES = {",", ";", "as", "by", "distinct", "when", "then", "else", "for", "asc", "desc", "with"}
BOUNDARIES |= CLAUSES | LATER_CLAUSES | COMPOUNDS | LOGIC | JOINS
SIGNS = {"=", "==", "<>", "!=", "<=>", "<", "<=", ">", ">="}
MATCHERS = {"like", "ilike", "glob", "regexp", "rlike", "similar", "match", "@@", "@?"}
MATCHERS |= {f"{no}{sign}{star}" for no in ("", "!") for sign in ("~", "~~") for star in ("", "*")}
# These stand between the sides of a term, as in `a is not distinct from b` and `a between b and c`.
COMPARERS = SIGNS | MATCHERS | {"in", "is", "not", "distinct", "from", "between", "and", "escape"}
ARITHMETIC = {"+", "-", "*", "/", "%"}
KEYWORDS = BOUNDARIES | COMPARERS | {"case", "end", "collate", "binary", "interval", "all", "any", "some", "exists"}

Edit = tuple[range, Callable[[], str]]  # The new text is made once the spans inside this one have been replaced.


class Query:
    def __init__(self, dialect: Dialect, text: str) -> None:
        self.dialect = dialect
        self._tokens = list(dialect.tokens(text))
        self._code = [at for at, token in enumerate(self._tokens) if not dialect.is_blank(token)]
        while self._code and self._tokens[self._code[-1]] == ";":
            self._code.pop()
        self.typed = [self._tokens[at] for at in self._code]
        self.words = [dialect.words(token)[0] for token in self.typed]
        if not dialect.pipes_join_text:
            self.words = ["and" if word == "&&" else word for word in self.words]
        self.whole = range(len(self.words))
        self.params = {at: token[1:] for at, token in enumerate(self.typed) if is_param(token)}
        self.opener: list[int] = []  # For each word, the start of the group that it is in, or -1.
        self.clause: list[int] = []  # For each word, the start of the clause that it is in, or -1.
        self._closer: dict[int, int] = {}
        self._find_groups()

    def word(self, at: int) -> str:
        return self.words[at] if at in self.whole else ""

    def text(self, span: range | None = None) -> str:
        """Return the text of a span or of the whole query, with the replacements that were made so far."""
        if span is None:
            return "".join(self._tokens[: max(self._code, default=-1) + 1])
        return "".join(self._tokens[self._code[span.start] : self._code[span.stop - 1] + 1])

    def replace(self, span: range, text: str) -> None:
        """A span inside another must be replaced first. `words` stays as it was typed."""
        first, last = self._code[span.start], self._code[span.stop - 1]
        self._tokens[first : last + 1] = [text, *[""] * (last - first)]

    def name(self, at: int) -> str:
        """Return the name that stands here, without its quotes, or nothing if this word is no name."""
        token = self.typed[at] if at in self.whole else ""
        if len(token) > 2 and token[0] in '"`[':
            return token[1:-1].replace(token[0] * 2, token[0])
        return token if re.fullmatch(r"[^\W\d][\w$]*", token) else ""

    def is_keyword(self, at: int) -> bool:
        is_call = self.word(at) in ("left", "right") and self.word(at + 1) == "("
        return self.word(at) in KEYWORDS and self.word(at - 1) != "." and not is_call

    def group(self, opener: int) -> range:
        """Return the span of a group with its brackets, or of one word if no group opens here."""
        return range(opener, self._closer.get(opener, opener) + 1)

    def inside(self, opener: int) -> range:
        return self.whole if opener < 0 else self.group(opener)[1:-1]

    def function(self, opener: int) -> str:
        """Return the name of the function whose arguments begin here, or nothing."""
        is_call = self.word(opener) == "(" and self.name(opener - 1) and not self.is_keyword(opener - 1)
        return self.word(opener - 1) if is_call else ""

    def items(self, span: range) -> Iterator[int]:
        """Yield the start of each word and group in a span, but not the words inside the groups."""
        at = span.start
        while at < span.stop:
            yield at
            at = self.group(at).stop

    def pieces(self, span: range, separators: set[str]) -> list[range]:
        """Split a span at these words, and leave out the empty pieces."""
        cuts = [at for at in self.items(span) if self.words[at] in separators and self.word(at - 1) != "."]
        bounds = zip([span.start - 1, *cuts], [*cuts, span.stop], strict=True)
        return [range(first + 1, end) for first, end in bounds if end > first + 1]

    def term(self, span: range) -> range:
        """Return the expression around a span, up to the nearest commas, ANDs, ORs and clauses within its group."""
        level, start, stop = self.inside(self.opener[span.start]), span.start, span.stop
        while start > level.start and not (self.opener[start - 1] == self.opener[span.start] and self._ends(start - 1)):
            start -= 1
        while stop < level.stop and not self._ends(stop) and not self._tests_truth(stop):
            stop = self.group(stop).stop
        return range(start, stop)

    def is_expression(self, span: range, operators: set[str] = ARITHMETIC | {"->", "->>"}) -> bool:
        """Whether a span is only operands with these operators between them, so that no comparison could split it."""
        between = operators | {".", "::"} | ({"||"} if self.dialect.pipes_join_text else set())
        wants_operand = True
        for at in self.items(span):
            word = self.words[at]
            if not wants_operand:
                if word not in between and not self.function(at):
                    return False
                wants_operand = word in between
            elif word != "binary" and not (word == "-" and re.match(r"\d", self.word(at + 1))):
                if word != "case" and (self.is_keyword(at) or not re.match(r"""[\w'"`(]|\[.|:\w""", word)):
                    return False
                wants_operand = False
        return not wants_operand

    def choosing_params(self) -> set[str]:
        """Return the params that may choose rows, which those in the outermost list of columns do not."""
        results = {at for at in self.items(self.whole) if self.words[at] == "select"}
        return {name for at, name in self.params.items() if self.clause[at] not in results}

    def is_subquery(self, opener: int) -> bool:
        starts = ("select", "values", "with", "table", *COMPOUNDS)
        return any(self.words[at] in starts for at in self.items(self.inside(opener)))

    def _tests_truth(self, at: int) -> bool:
        """Whether `is true` or the like begins here, which applies to all of the comparison before it."""
        return self.words[at] == "is" and self.word(at + 1 + (self.word(at + 1) == "not")) in ("true", "false")

    def _ends(self, at: int) -> bool:
        """Whether this word ends a term. The AND of a BETWEEN does not, nor does the NOT of `not in`."""
        word, before = self.words[at], self.word(at - 1)
        if word == "not":
            return before in CLOSERS or (before in BOUNDARIES and self._ends(at - 1))
        if word == "distinct":
            return self.word(at + 1) != "from"
        is_boundary = word in BOUNDARIES and self.is_keyword(at)
        return is_boundary and at not in self._ands_of_between and (before, word) != ("distinct", "from")

    @cached_property
    def _ands_of_between(self) -> set[int]:
        found, waiting = set(), set()
        for at, word in enumerate(self.words):
            if word == "between":
                waiting.add(self.opener[at])
            elif word == "and" and self.opener[at] in waiting:
                waiting.remove(self.opener[at])
                found.add(at)
        return found

    def _find_groups(self) -> None:
        openers, clauses = [-1], [-1]
        for at, word in enumerate(self.words):
            word = "" if self.word(at - 1) in (".", "distinct") and word not in (*CLOSERS, ")") else word
            if len(openers) > 1 and word == CLOSERS[self.words[openers[-1]]]:
                self._closer[openers.pop()] = at
                clauses.pop()
            has_clause = clauses[-1] > openers[-1]
            if word in CLAUSES or (word in LATER_CLAUSES and has_clause) or (word == "with" and at == openers[-1] + 1):
                clauses[-1] = at
            self.opener.append(openers[-1])
            self.clause.append(clauses[-1])
            if word in CLOSERS:
                openers.append(at)
                clauses.append(clauses[-1])
        for opener in openers[1:]:  # The database will refuse a group that is never closed.
            self._closer[opener] = len(self.words)


def either(options: Sequence[str]) -> str:
    """Join with OR as a balanced tree, since SQLite limits the depth of an expression."""
    half = len(options) // 2
    return f"({either(options[:half])} OR {either(options[half:])})" if half else f"({options[0]})"
