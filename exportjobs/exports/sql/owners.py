"""Keeping `:owner` and the trusted context exact, so that no owner gets another's rows.

A database may take one owner for another in three ways: it reads `007` as 7, its collation holds `Ann` equal to `ann`,
or it reads `_` as a wildcard or `"` as punctuation. A plain comparison, such as `customer = :owner` or
`customer in (:owner, 'public')`, is replaced by one in which none of that can happen. Any other use runs as typed if it
is known to be safe from all three, for this owner and these columns, and is refused otherwise.

Here an "owner" is any value of the type `Owner`, which includes text from the trusted context. `uses.py` describes what
surrounds one `:name`, `reach.py` finds the columns that it may be compared with, and `Rules` has each database's
habits.
"""

import re
from collections.abc import Callable, Iterator
from functools import cached_property, partial

from exportjobs.errors import JobError
from exportjobs.exports.model.conditions import Owner, Value
from exportjobs.exports.sql.query import ARITHMETIC, MATCHERS, SIGNS, Edit, Query, either
from exportjobs.exports.sql.reach import TEXTS, Holds, Meeting, Reach, Reaches
from exportjobs.exports.sql.rules import Refusal, Rules
from exportjobs.exports.sql.splices import punctuation
from exportjobs.exports.sql.uses import CARRIERS, CUTTERS, ENCODERS, Cast, Comparison, Use, past_encoders

TEXT_TYPE = r"(text|n?(var)?char|character( varying)?|binary)( \( (?P<size>\d+) \))?( \[ \])?"
NUMBER_TYPE = r"((un)?signed|(tiny|small|big)?int(eger|[248])?|decimal|numeric|real|double|float[48]?)\b.*"
# These read their arguments as text and as nothing else, and do not pass them on (see `past_encoders`).
TEXT_READERS = {"find_in_set", "instr", "locate", "strpos", "starts_with", "length", "char_length"}
TEXT_READERS |= {"md5", "sha1", "sha2", "json_contains", "json_overlaps", *ENCODERS}
COMPARING = SIGNS | {"in", "between", "case"}
AGGREGATES = {"count", "sum", "avg", "min", "max"}
# For each operator and function that takes a pattern, the characters that are not plain text in it.
WILDCARDS = dict.fromkeys(MATCHERS | {"substring"}, r"[^\w@ -]") | {"glob": r"[*?[]", "similar": r"[^\w@ -]|_"}
WILDCARDS |= dict.fromkeys(["like", "ilike", "~~", "~~*", "!~~", "!~~*", "json_search"], r"[%_\\]")
WILDCARDS |= dict.fromkeys(["match", "against", "@@"], ".")  # A search for words has no exact form.
WILDCARDS |= {"regexp_": r"[^\w@ -]", "jsonb_path_": r"[^\w@ -]"}
# For the operators whose wildcards can be escaped, this is the replacement that does so.
ESCAPES = {"like": r"\\\g<0>", "ilike": r"\\\g<0>", "glob": r"[\g<0>]"}


class Owners:
    """The uses of owners in one query. `values` has the value at each position, and `bind` gives its SQL."""

    def __init__(
        self, query: Query, values: dict[int, Value], rules: Rules, reaches: Reaches, bind: Callable[[Value], str]
    ) -> None:
        self._query, self._values, self._rules, self._reaches, self._bind = query, values, rules, reaches, bind
        # These are the uses that stand in a plain comparison, by their spans.
        self._plain: dict[range, Use] = {}

    def edits(self, use: Use) -> Iterator[Edit]:
        """Yield the edits to the query that make this use exact. The bound value may be changed too.

        If the use cannot be made exact, raise `JobError` with a spelling that can.
        """
        query, rules = self._query, self._rules
        check = _Check(query, past_encoders(query, use), self._values[use.at], rules, self._reaches)
        check.refuse_punctuation()
        for cast in use.casts:
            if re.fullmatch(NUMBER_TYPE, cast.type):
                if (number := check.number_for_cast(cast)) is not None:
                    yield cast.span, partial(self._number, number)
                return
            if check.is_text(cast) and rules.cast_drops_collation and "binary" not in cast.type:
                yield cast.span, partial(self._enclosed, cast.operand)
        if use.taker == "is null":
            return
        if (comparison := use.comparison) and check.is_plain(comparison):
            self._plain[use.span] = use
            if not rules.is_exact:
                yield comparison.span, partial(self._exact, comparison)
            return
        if (escaped := check.escaped_pattern()) is not None:
            self._values[use.at] = Value(escaped, Owner)
        if check.needs_exact_collation():
            yield use.span, partial(self._collated, use)
        if (number := check.number_to_bind()) is not None:
            self._values[use.at] = Value(number, int)

    def _enclosed(self, span: range) -> str:
        return f"({self._query.text(span)})"

    def _collated(self, use: Use) -> str:
        """Return the use with an exact collation. A list gets no cast, so that it fits an array of any text type."""
        text = self._query.text(use.span)
        return self._rules.collated.format(text if self._values[use.at].many else self._rules.text_cast.format(text))

    def _number(self, number: int) -> str:
        return f"({self._bind(Value(number, int))})"

    def _exact(self, comparison: Comparison) -> str:
        """Return the SQL that takes the place of a plain comparison."""
        left = comparison.left
        tests = [test for right in comparison.rights for test in self._equalities(left, right)]
        test = either(tests) if tests else "(1 = 0)"
        if comparison.operator == "<=>":
            sides = (f"({self._query.text(side)}) IS NOT NULL" for side in (left, *comparison.rights))
            test = f"({test} AND {' AND '.join(sides)})"
        return f" (NOT {test}) " if comparison.negated else f" {test} "

    def _equalities(self, left: range, right: range) -> list[str]:
        """Return conditions of which one holds if a side equals the other, or any item of it if it is a list."""
        query, rules = self._query, self._rules
        ours, other = (right, left) if right in self._plain else (left, right)
        listed = self._values.get(other.start) if len(other) == 1 else None
        others = [query.text(other)]
        if listed and listed.many:
            others = [self._bind(listed._replace(value=item, many=False)) for item in listed.items]
        # In `x in (:owner, 'public')`, the literal is compared as exactly as the owner is.
        if not (use := self._plain.get(ours)):
            if len(right) == 1 and (text := re.fullmatch(r"'([^'\\]*)'", query.typed[right.start])):
                return [rules.is_one_of(f"({query.text(left)})", [text[1]])]
            return [f"({query.text(left)}) = ({each})" for each in others]
        if use.carriers:
            return [rules.equals_text(f"({each})", f"({query.text(ours)})") for each in others]
        return [rules.is_one_of(f"({each})", [*map(str, self._values[use.at].items)]) for each in others]


class _Check:
    """Checks one use of an owner against each danger. A method raises `JobError` if the use may be inexact."""

    def __init__(self, query: Query, use: Use, value: Value, rules: Rules, reaches: Reaches) -> None:
        self._query, self._use, self._value, self._rules, self._reaches = query, use, value, rules, reaches
        self._name, self._owners = query.typed[use.at], [*map(str, value.items)]
        self._has_text_cast = use.taker == "collate" or any(re.fullmatch(TEXT_TYPE, cast.type) for cast in use.casts)
        self._mimics_number = any(map(Owner.mimics_number, self._owners))
        # A cast to a type such as `citext` or `uuid` says that the author wants that type's own equality.
        self._asks_for_own_comparison = any(cast.type in rules.own_casts for cast in use.casts)

    @cached_property
    def _reach(self) -> Reach:
        return self._reaches.of(self._use)

    def is_plain(self, comparison: Comparison) -> bool:
        """Whether the comparison is an equality or an IN that `Owners._exact` can replace."""
        use, is_list = self._use, self._value.many
        if is_list and (comparison.operator != "in" or use.span == comparison.left or use.carriers):
            return False
        return comparison.operator in ("=", "<=>", "in") and all(map(self.is_text, use.casts))

    def is_text(self, cast: Cast) -> bool:
        """Whether the cast is to a type of text. One that is too short for the owner, such as `char(3)`, is refused."""
        if not (found := re.fullmatch(TEXT_TYPE, cast.type)):
            return False
        size = found["size"] or (self._rules.has_strict_types and cast.type in ("char", "character"))
        if size and any(len(owner.encode() if "binary" in cast.type else owner) > int(size) for owner in self._owners):
            raise self._refusal("cut {} short", f"write {self._rules.text_cast.format(self._name)}")
        return True

    def refuse_punctuation(self) -> None:
        """Refuse an owner that would not be plain text in the JSON or the array that the query joins it into."""
        pattern = punctuation(self._query, self._use, self._rules)
        if pattern and any(re.search(pattern, owner) for owner in self._owners):
            cure = f"write {self._rules.builders.format(self._name)}"
            raise self._refusal("read a character of {} as punctuation", cure)

    def number_for_cast(self, cast: Cast) -> int | None:
        """Return the integer to bind in place of a cast to a number, or None to leave the cast as it is.

        A cast would read `007` as 7, so such an owner is refused. It could also wrap a large owner around.
        """
        is_parsed = self._use.carriers & CUTTERS or ("[" in cast.type and not self._value.many)
        if is_parsed and not self._mimics_number:  # The query takes the owner apart, and casts only the pieces.
            return None
        if not all(map(Owner.is_integer, self._owners)) or (self._value.many and not self._rules.has_strict_types):
            message = f"the dataset's query casts {self._name} to a number, and its value does not fit the type"
            raise JobError(message, code="invalid_request")
        return None if self._rules.has_strict_types or self._use.carriers else int(self._owners[0])

    def escaped_pattern(self) -> str | None:
        """Return the owner with its wildcards escaped if it is part of a pattern, or None if it needs no escaping."""
        query, use, rules = self._query, self._use, self._rules
        if use.taker in COMPARING | TEXT_READERS or not any(map(_wildcards_of, query.words)):
            return None
        places = list(query.items(query.term(use.span))) if use.taker in MATCHERS else self._reach.places
        words = {query.words[at] for at in places}
        has_case = any(re.search("[A-Za-z]", owner) for owner in self._owners)
        if "like" in words and has_case and not use.carriers & {"lower", "upper"} and rules.like_ignores_case:
            cure = f"write GLOB in place of LIKE, as in path GLOB {self._name} || '/*'"
            raise self._refusal("ignore the letter case of {}", cure)
        # In `:owner like x`, the owner is the text and not the pattern.
        if use.taker in MATCHERS and query.term(use.span).start == use.span.start:
            return None
        patterns = [pattern for word in words if (pattern := _wildcards_of(word))]
        patterns += [_escape_of(query.typed[at]) for at in places if query.word(at - 1) == "escape"]
        if not any(re.search(pattern, owner) for pattern in patterns for owner in self._owners):
            return None
        can_escape = use.taker in ESCAPES and (use.taker == "glob" or rules.like_has_escapes)
        if can_escape and not use.carriers & CUTTERS and not self._value.many:
            return re.sub(WILDCARDS[use.taker], ESCAPES[use.taker], self._owners[0])
        raise self._refusal("read a character of {} as a wildcard", f"write {rules.prefix_test.format(self._name)}")

    def needs_exact_collation(self) -> bool:
        """Whether the owner must be given an exact collation, because a column's own ignores letter case or spaces."""
        rules, use = self._rules, self._use
        if self._asks_for_own_comparison or use.taker == "collate" or rules.is_exact:
            return False
        if use.taker in rules.exact_takers and all(map(self.is_text, use.casts)):
            return False
        loose = [meeting for meeting in self._reach.meetings if self._is_loose(meeting)]
        if not (names := sorted({each.column.name for each in loose if not self._can_overrule(each)})):
            return bool(loose)
        plain = f"{names[0]} {'in' if self._value.many else '='} {self._name}"
        exact = " and ".join(f"{rules.exact_column.format(name)} in place of {name}" for name in names)
        raise self._refusal(
            "ignore the letter case or the spaces of {}", f"compare it plainly, as in {plain}, or write {exact}"
        )

    def number_to_bind(self) -> int | None:
        """Return the owner as an integer if it is compared only with exact numbers, or None to bind it as text.

        An owner that the database could take for another's number is refused, unless it meets only text.
        """
        query, use, rules = self._query, self._use, self._rules
        is_sum = use.taker == "+" and not rules.has_strict_types
        is_misread = any(rules.misreads(owner) or (is_sum and not Owner.is_integer(owner)) for owner in self._owners)
        is_integer = not self._value.many and Owner.is_integer(self._owners[0])
        is_kept_apart = rules.keeps_text_from_numbers and any(map(Owner.is_integer, self._owners))
        if self._mimics_number and self._is_cast_later():
            raise self._number_refusal()
        if not (is_misread or is_kept_apart):
            return None
        if self._asks_for_own_comparison or use.taker.split()[0] in TEXT_READERS | WILDCARDS.keys():
            return None
        reach = self._reach
        holds = {each.column.holds for each in reach.meetings if not (each.use and _is_read_as_text(each.use))}
        words = [query.words[at] for at in reach.places if at not in use.span]
        # A use is simple if the value stays within one expression, and passes only functions that we know.
        is_simple = reach.is_local and self._calls() <= CARRIERS | AGGREGATES | TEXT_READERS | {"nullif", "strcmp"}
        stays_text = _is_read_as_text(use) or self._calls() & ENCODERS.keys()
        if is_simple and is_integer and holds == {Holds.EXACT_NUMBER} and not stays_text:
            return int(self._owners[0])
        if is_kept_apart and not _is_read_as_text(use) and any(map(self._may_be_bare_number, reach.meetings)):
            raise self._number_refusal("find no number equal to the text {}")
        if not is_misread:
            return None
        has_numbers = any(
            word[0].isdigit() or word[0] in ":@" or word in ARITHMETIC | {"true", "false"}
            for word in words
            if word != self._name.lower()
        )
        # A cast to text is the author's statement that the owner is compared with text.
        is_declared = self._has_text_cast and not is_sum and not (is_simple and holds and not holds & TEXTS)
        if is_declared or (is_simple and holds <= TEXTS and not has_numbers):
            return None
        raise self._number_refusal()

    def _is_cast_later(self) -> bool:
        """Whether the owner can reach a cast to numbers that is not its own, as in `array[:owner]::bigint[]`."""
        query = self._query
        if self._use.taker in COMPARING | MATCHERS | TEXT_READERS:
            return False
        types = (at for at in self._reach.places if re.fullmatch(f"{NUMBER_TYPE}|to_number", query.words[at]))
        casts = (at for at in types if query.word(at - 1) in ("::", "as") or query.word(at + 1) == "(")
        return any(self._is_met_by(Use(at, range(at, at + 1))) for at in casts)

    def _may_be_bare_number(self, meeting: Meeting) -> bool:
        """Whether the owner can meet a number that has no column's type, which SQLite never holds equal to text."""
        query, (column, use) = self._query, meeting
        if use is None:
            return column.holds is Holds.ANY
        is_json = use.taker.startswith("json_") or query.word(use.span.stop) == "->>"
        only_names = use.taker in ("using", "over") or query.word(query.clause[use.at]) == "with"
        is_call = use.taker == query.function(query.opener[use.span.start]) and not only_names
        is_computed = use.carriers or is_call or use.taker in ("+", "result")
        is_number = column.holds is Holds.ANY or (column.holds is Holds.EXACT_NUMBER and is_computed)
        return bool(is_json or (is_number and not _is_read_as_text(use))) and self._is_met_by(use)

    def _is_met_by(self, other: Use) -> bool:
        return self._use.at in self._reaches.of(other).places

    def _number_refusal(self, danger: str = "take {} for another owner's number") -> JobError:
        number, text = self._rules.number_cast.format(self._name), self._rules.text_cast.format(self._name)
        cure = f"write {number} if it meets numbers, or {text} if it meets text"
        return self._refusal(danger, f"write column in {self._name}" if self._value.many else cure)

    def _calls(self) -> set[str]:
        """Return the names of the functions in the expression that the owner reaches."""
        return {self._query.function(at) for at in self._reach.places} - {"", "cast"}

    def _is_loose(self, meeting: Meeting) -> bool:
        """Whether this column could hold some other text to be equal to the owner."""
        column, use = meeting
        casts = [cast.type for cast in use.casts] if use else []
        if column.holds is Holds.CASELESS_TEXT and not any(re.match(TEXT_TYPE, cast) for cast in casts):
            return True
        if use and ("binary" in casts or (use.taker == "collate" and self._collation(use) in ("binary", '"c"'))):
            return False
        return any(self._rules.confuses(column, owner) for owner in self._owners)

    def _can_overrule(self, meeting: Meeting) -> bool:
        """Whether an exact collation on the owner would decide its comparison with this column.

        A collation has no effect through a subquery. It does decide a comparison with `citext`, but not a match of
        `citext` against a pattern.
        """
        column, use = meeting
        is_untyped_list = self._value.many and not self._has_text_cast
        if not self._rules.collated or (is_untyped_list and self._use.taker == "in"):
            return False
        if column.has_loose_collation and (self._use.taker == "select" or not self._reach.is_local):
            return False
        if column.holds is not Holds.CASELESS_TEXT:
            return True
        has_patterns = any(_wildcards_of(self._query.words[at]) for at in self._reach.places)
        return not is_untyped_list and (not has_patterns or bool(use and use.taker in COMPARING))

    def _collation(self, use: Use) -> str:
        return self._query.word(use.span.stop + 1)

    def _refusal(self, danger: str, cure: str) -> JobError:
        danger = danger.format(self._name)
        return Refusal(f"the database might {danger} where this dataset's query uses it; there, {cure}")


def _wildcards_of(word: str) -> str:
    """Return a regular expression for the wildcards of an operator or function, or nothing if it has none."""
    return WILDCARDS.get(word) or WILDCARDS.get(re.sub(r"^(regexp_|jsonb_path_).*", r"\1", word), "")


def _escape_of(token: str) -> str:
    """Return a pattern for the character that follows ESCAPE, or for any character if that is not a plain string."""
    return re.escape(token[1]) if re.fullmatch(r"'[^'].?'", token) else "."


def _is_read_as_text(use: Use) -> bool:
    return any(re.fullmatch(TEXT_TYPE, cast.type) for cast in use.casts) or bool(use.carriers - {"coalesce", "ifnull"})
