"""How each database splits SQL into strings, comments, words and `:name`s."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby

OPERATORS = r"::|:=|<=>|<>|[<>!=]=|\|\||&&|->>?|!?~~?\*?|@[@?]"


@dataclass(frozen=True)
class Dialect:
    quote_mark: str
    quoted: str  # A pattern for strings and quoted names.
    comment: str
    in_nothing: str  # `IN` and `NOT IN` with an empty list.
    not_in_nothing: str
    has_arrays: bool = False
    nests_comments: bool = False
    names_subquery_columns: bool = False
    pipes_join_text: bool = True  # In MySQL, `||` usually means OR.
    has_typed_columns: bool = True  # In SQLite, any cell may hold a value of any type, and there is no type for times.
    reads_text_as_numbers: bool = False  # In MySQL, 7 equals the text `7abc`.

    def quote(self, *names: str) -> str:
        mark = self.quote_mark
        return ".".join(mark + name.replace(mark, mark * 2) + mark for name in names)

    def tokens(self, query: str) -> Iterator[str]:
        """Split a query so that each string, comment, word, operator and `:name` is one piece."""
        pieces = rf"{self.quoted}|{self.comment}|{OPERATORS}|(?<![\w\]]):[^\W\d]\w*|\w[\w$]*|\s+|."
        token, at = re.compile(pieces, re.DOTALL), 0
        while match := token.match(query, at):
            end = _comment_end(query, at) if self.nests_comments and match[0].startswith("/*") else match.end()
            yield query[at:end]
            at = end

    def is_blank(self, token: str) -> bool:
        return token.isspace() or bool(re.match(self.comment, token, re.DOTALL))

    def words(self, token: str) -> list[str]:
        """Return a token in lower case, or the words inside it if it is one of the comments that MySQL runs."""
        if runs := re.fullmatch(r"/\*M?!\d*(.*)\*/", token, re.DOTALL):
            return [word for _, word in self.outer(runs[1])] or [token]
        return [token.lower()]

    def statements(self, script: str) -> list[str]:
        """Split at the semicolons, and drop what holds only comments."""
        groups = (list(tokens) for is_end, tokens in groupby(self.tokens(script), ";".__eq__) if not is_end)
        return ["".join(tokens) for tokens in groups if not all(map(self.is_blank, tokens))]

    def param_names(self, query: str) -> set[str]:
        return {token[1:] for token in self.tokens(query) if is_param(token)}

    def outer(self, query: str) -> Iterator[tuple[int, str]]:
        """Yield the offset and the word of each token outside all parentheses, and of the outermost parentheses."""
        at = depth = 0
        for token in self.tokens(query):
            depth -= token == ")"
            if not depth and not self.is_blank(token):
                yield from ((at, word) for word in self.words(token))
            depth += token == "("
            at += len(token)

    def outer_words(self, query: str) -> set[str]:
        return {word for _, word in self.outer(query)}

    def split(self, query: str, words: set[str]) -> tuple[str, str]:
        """Cut a query before the first of these words that stands outside all parentheses."""
        at = next((at for at, word in self.outer(query) if word in words), len(query))
        return query[:at], query[at:]


_STRINGS = r"""'[^']*(?:''[^']*)*'|"[^"]*(?:""[^"]*)*\""""
_ESCAPING = r"'(?:[^'\\]|\\.|'')*'"

POSTGRES = Dialect(
    quote_mark='"',
    quoted=rf"[eE]{_ESCAPING}|{_STRINGS}|(?P<tag>\$(?:[^\W\d]\w*)?\$).*?(?P=tag)",
    comment=r"--[^\r\n]*|/\*",
    in_nothing="= ANY('{}')",
    not_in_nothing="<> ALL('{}')",
    has_arrays=True,
    nests_comments=True,
    names_subquery_columns=True,
)
SQLITE = Dialect(
    quote_mark="`",  # SQLite reads an unknown name in double quotes as a string.
    quoted=rf"{_STRINGS}|(?:`[^`]*`)+|\[[^\]]*\]",
    comment=r"--[^\n]*|/\*.*?(?:\*/|\Z)",
    in_nothing="IN ()",
    not_in_nothing="NOT IN ()",
    has_typed_columns=False,
)
MYSQL = Dialect(
    quote_mark="`",
    # The server runs `/*! … */`, or skips it, by its version. No value is bound inside, where `*/` could end it early.
    quoted=rf"""{_ESCAPING}|"(?:[^"\\]|\\.|"")*"|(?:`[^`]*`)+|/\*M?!.*?\*/""",
    comment=r"(?:--(?=\s|\Z)|#)[^\n]*|/\*(?!M?!).*?\*/",
    in_nothing="IN (SELECT NULL FROM DUAL WHERE FALSE)",
    not_in_nothing="NOT IN (SELECT NULL FROM DUAL WHERE FALSE)",
    pipes_join_text=False,
    reads_text_as_numbers=True,
)


def is_param(token: str) -> bool:
    return bool(re.match(r":\w", token))


def _comment_end(query: str, start: int) -> int:
    depth = 0
    for mark in re.finditer(r"/\*|\*/", query[start:]):
        depth += 1 if mark[0] == "/*" else -1
        if not depth:
            return start + mark.end()
    return len(query)
