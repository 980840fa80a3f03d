"""Finding the comparisons in a query in which a `:name` stands alone on one side, and writing them again.

This is not a parser. It knows a few forms for certain, such as `a.b = :name`, `f(a, b) <> :name` and
`:name in (a, b)`, and reports every other use of the name.
"""

import re
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from exportjobs.exports.sql.select import MYSQL

# Each piece of a query has a one-letter class, so that a regular expression can match a form.
WORDS = {
    **dict.fromkeys(["select", "distinct", "where", "having", "on", "by", "and", "or", "xor"], "k"),
    **dict.fromkeys(["when", "then", "else"], "k"),  # `k` is a keyword that ends one expression and starts another
    **dict.fromkeys(["collate", "div", "mod", "regexp", "rlike", "between", "sounds", "member"], "x"),
    **dict.fromkeys(["any", "all", "some", "interval"], "x"),  # `x` binds tighter than a comparison
    "not": "N",
    "in": "i",
    "like": "l",
    "binary": "b",
}
# The others: `n` a name or number, `s` a string, `g` a group in parentheses or CASE, `o` one of our names, `p` a param.
OPERAND = r"b?(?:[ns](?:\.[ns])*(?:g|->>?s)?|[gop])"
OURS = ("o", "bo")  # BINARY adds nothing to an exact comparison.
ENDS = r"(?=$|[kn,;]|&&)"
COMPARISON = re.compile(rf"(?:^|(?<=[kN,])|(?<=&&))({OPERAND})(<=>|=|<>|!=|N?i)({OPERAND}){ENDS}")
NEVER_A_NUMBER = re.compile(rf"(?<=l)o{ENDS}|o(?=N?l)")
# These read their arguments as text, and return something else.
TEXT_FUNCTIONS = {
    "find_in_set",
    "instr",
    "json_quote",
    "locate",
    "md5",
    "sha1",
    "sha2",
    "strcmp",
    "unhex",
    "uuid_to_bin",
}
# These return their argument, changed a little. A call of one on our name is compared as the name itself is.
KEEPING_FUNCTIONS = {"concat", "lcase", "lower", "ltrim", "rtrim", "substring_index", "trim", "ucase", "upper"}
CAST = re.compile(r"as (?:(char)(?: g)?|(?:un)?signed(?: int(?:eger)?)?|int(?:eger)?|decimal(?: g)?)")


class NameComparison(NamedTuple):
    name: str
    ours: str  # the side that has the name: `:name` itself, or a call such as `lower(:name)`
    operator: str  # `=`, `<=>`, or `in` if `other` is a subquery or a list param, in its parentheses
    other: str
    is_column: bool


@dataclass(eq=False)
class _Piece:
    kind: str
    text: str
    lead: str = ""  # the white space and comments before it
    name: str = ""  # for one of our names, or a call on one
    inside: list["_Piece"] = field(default_factory=list)

    @property
    def word(self) -> str:
        return "g" if self.kind == "g" else self.text.lower()


class Rewriter:
    """`compare` gives the SQL for a comparison, or None to leave it. `number` gives that for a cast to a number."""

    def __init__(
        self, names: Collection[str], compare: Callable[[NameComparison], str | None], number: Callable[[str], str]
    ) -> None:
        self._names, self._compare, self._number = names, compare, number
        self._unknown: set[_Piece] = set()

    def rewrite(self, query: str) -> tuple[str, set[str]]:
        """Return the new query, and the names that it still uses in a way that may compare them with a number."""
        pieces, tail = self._read(MYSQL.tokens(query), None)
        has_having = any(piece.word == "having" for piece in pieces)  # It can compare a column of the result.
        for before, piece, after in zip(pieces, pieces[1:], [*pieces[2:], None], strict=False):
            if before.word in ("select", ",") and (after is None or after.kind in "n,") and not has_having:
                self._unknown.discard(piece)  # It is only a column of the result.
        is_assignment = bool(pieces) and pieces[0].word == "set"
        text = _text(pieces if is_assignment else self._rewritten(pieces)) + tail
        return text, {piece.name for piece in self._unknown}

    def _read(self, tokens: Iterator[str], closer: str | None) -> tuple[list[_Piece], str]:
        """Read up to the word that closes a group. Return the pieces, and the text that follows the last one."""
        pieces: list[_Piece] = []
        lead = ""
        for token in tokens:
            word = "" if pieces and pieces[-1].kind == "." else token.lower()
            if MYSQL.is_blank(token):
                lead += token
                continue
            if word == closer:
                return pieces, lead + token
            if word in ("(", "case"):
                inside, tail = self._read(tokens, ")" if word == "(" else "end")
                inside = self._rewritten(inside)
                piece = _Piece("g", token + _text(inside) + tail, inside=inside)
                if pieces and pieces[-1].kind == "n":
                    piece = self._call(pieces, piece)
                elif _kinds(inside) == "o" and not (pieces and pieces[-1].kind in "ix"):  # The parentheses do nothing.
                    piece, inside[0].lead = inside[0], " "
            elif token[0] == ":" and token[1:] in self._names:
                self._unknown.add(piece := _Piece("o", token, name=token[1:]))
            else:
                piece = _Piece(WORDS.get(word) or _kind(token), token)
            piece.lead, lead = lead + piece.lead, ""
            pieces.append(piece)
        return pieces, lead

    def _call(self, pieces: list[_Piece], group: _Piece) -> _Piece:
        """Return the piece for a call's arguments, or one for the whole call, whose name then leaves `pieces`."""
        function, inside = pieces[-1].word, group.inside
        arguments = [item[0] for item in _items(inside) if len(item) == 1]
        ours = [argument for argument in arguments if argument.name]
        has_letters = any(piece.kind == "s" and re.search(r"[^\d\s.eE+-]", piece.text[1:-1]) for piece in arguments)
        target = function == "cast" and CAST.fullmatch(" ".join(piece.word for piece in inside[1:]))
        if target and (name := inside[0].name) and inside[0].text == f":{name}":
            self._unknown.discard(inside[0])
            lead = pieces.pop().lead
            return _Piece("o", f":{name}", lead, name) if target[1] else _Piece("g", f"({self._number(name)})", lead)
        if function in TEXT_FUNCTIONS or (function == "concat" and has_letters):
            self._unknown.difference_update(ours)
        elif function in KEEPING_FUNCTIONS and len(ours) == 1 and ours[0] in self._unknown:
            head = pieces.pop()
            call = _Piece("o", head.text + group.text, head.lead, ours[0].name)
            self._unknown ^= {ours[0], call}
            return call
        return group

    def _rewritten(self, pieces: list[_Piece]) -> list[_Piece]:
        kinds, result = _kinds(pieces), list(pieces)
        self._unknown.difference_update(pieces[match.start()] for match in NEVER_A_NUMBER.finditer(kinds))
        for piece, *after in zip(pieces, pieces[1:], pieces[2:], strict=False):
            if after[0].word == "is" and after[1].word in ("null", "not"):
                self._unknown.discard(piece)
        for match in reversed(list(COMPARISON.finditer(kinds))):
            left, right = pieces[slice(*match.span(1))], pieces[slice(*match.span(3))]
            if sql := self._comparison(left, match[2], right):
                negated = "NOT " * (match[2] in ("<>", "!=", "Ni"))
                result[slice(*match.span())] = [_Piece("g", f"({negated}({sql}))", left[0].lead or " ")]
        return result

    def _comparison(self, left: list[_Piece], operator: str, right: list[_Piece]) -> str | None:
        if "i" not in operator or _kinds(right) == "o":
            return self._pair(left, "<=>" if operator == "<=>" else "=", right)
        inside = right[0].inside
        if _kinds(right) == "p" or _kinds(inside) == "p" or any(piece.word == "select" for piece in inside):
            return self._pair(left, "in", right)
        pairs = [(self._pair(left, "=", item), item) for item in _items(inside)] if _kinds(right) == "g" else []
        if not any(sql for sql, _ in pairs):
            return None
        return " OR ".join(f"({sql})" if sql else f"{_text(left)} = ({_text(item)})" for sql, item in pairs)

    def _pair(self, left: list[_Piece], operator: str, right: list[_Piece]) -> str | None:
        side, other = (left, right) if _kinds(left) in OURS else (right, left)
        if _kinds(side) not in OURS:
            return None
        ours = side[-1]
        kinds, text = _kinds(other), _text(other) if operator == "in" else f"({_text(other)})"
        is_column = bool(re.fullmatch(r"[ns](\.[ns])*", kinds))
        if sql := self._compare(NameComparison(ours.name, ours.text, operator, text, is_column)):
            self._unknown.difference_update([ours, *(other if kinds == "o" else ())])
        return sql


def _kind(token: str) -> str:
    if token[0] in "'\"":
        return "s"
    if re.match(r"[\w`]", token):
        return "n"
    return "p" if re.match(r":\w", token) else token[0]


def _kinds(pieces: Sequence[_Piece]) -> str:
    return "".join(piece.kind for piece in pieces)


def _text(pieces: Sequence[_Piece]) -> str:
    return "".join(piece.lead + piece.text for piece in pieces)


def _items(pieces: list[_Piece]) -> list[list[_Piece]]:
    """Split at the commas."""
    return [pieces[slice(*match.span())] for match in re.finditer("[^,]+", _kinds(pieces))]
