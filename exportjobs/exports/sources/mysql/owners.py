"""How MySQL and MariaDB compare owners and params.

They compare text with a number as doubles, in which neighbouring 64-bit ids are equal, and they read `7abc` as 7 and
`abc` as 0, often with no warning. Most collations ignore letter case, accents and spaces at the end. An owner's literal
names an exact collation, which operators heed. Row comparisons, subqueries and some of MySQL's functions do not.
"""

from collections.abc import Callable, Collection, Sequence
from contextlib import suppress
from uuid import UUID

from exportjobs.exports.model.conditions import Owner, Value
from exportjobs.exports.sql.query import SIGNS
from exportjobs.exports.sql.reach import Holds, TableColumn
from exportjobs.exports.sql.rules import Rules
from exportjobs.exports.sql.uses import ENCODERS

EXACT_IN_A_DOUBLE = 2**53
EXACT_COLLATIONS = ("utf8mb4_nopad_bin", "utf8mb4_0900_bin")
EXACT_TAKERS = SIGNS | {"in", "between", "case", "like", "regexp", "rlike", "nullif"}
EXACT_TAKERS |= {"length", "char_length", "md5", "sha1", "sha2", "json_contains", "json_overlaps", *ENCODERS}
EXACT_IN_MARIADB = {"find_in_set", "instr", "locate", "strcmp", "field"}
COLUMNS = """
    SELECT table_schema AS a, table_name AS b, column_name AS c, data_type AS d, column_type AS e, collation_name AS f
    FROM information_schema.columns WHERE table_name IN ({names}) AND table_schema IN (DATABASE(), {names})
"""
HOLDS = {
    **dict.fromkeys(["tinyint", "smallint", "mediumint", "int", "bigint", "decimal"], Holds.EXACT_NUMBER),
    **dict.fromkeys(["binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob"], Holds.TEXT),
    "char(32)": Holds.CHAR_32,
    "float": Holds.FLOAT_32,
    "double": Holds.FLOAT_64,
    "date": Holds.DATE,
    "datetime": Holds.TIMESTAMP,
    "timestamp": Holds.TIMESTAMPTZ,
}


class MysqlRules(Rules):
    text_cast = "cast({} as char)"
    number_cast = "cast({} as unsigned)"
    exact_column = "cast({} as binary)"
    prefix_test = "path like concat({}, '/%')"
    builders = "json_quote({0}), as in json_contains(readers, json_quote({0})); for keys, use json_keys(readers)"
    cast_drops_collation = True
    own_casts = ("uuid",)

    def __init__(
        self,
        run: Callable[[str], list[dict[str, str]]],
        bind: Callable[[Value], str],
        quote: Callable[[str], str],
        is_mariadb: bool,
    ) -> None:
        super().__init__()
        self._run, self._bind, self._quote = run, bind, quote
        self.exact_takers = EXACT_TAKERS | EXACT_IN_MARIADB if is_mariadb else EXACT_TAKERS
        # Without a comparison in the column's own collation, an index on a `latin1` or `utf8mb3` column is not used.
        # The server refuses that comparison if the character set cannot hold the owner, and this is then turned off.
        self.by_index = True

    def look_up(self, names: Collection[str]) -> list[TableColumn]:
        rows = self._run(COLUMNS.format(names=", ".join(map(self._quote, names))))
        return [_column(*row.values()) for row in rows]

    def is_one_of(self, other: str, owners: Sequence[str]) -> str:
        """An owner that is no plain whole number is also tested as text, so that no number is taken for it."""
        small = [owner for owner in owners if not self.misreads(owner)]
        large = [owner for owner in owners if self.misreads(owner) and Owner.is_integer(owner)]
        texts = [owner for owner in owners if not Owner.is_integer(owner)]
        options = [self._among_numbers(other, small)] if small else []
        if large:
            as_decimal = f"CAST({other} AS DECIMAL(65)) IN ({', '.join(large)})"
            options.append(f"{self._among_numbers(other, large)} AND {as_decimal}")
        if texts:
            exact = [self._bind(Value(owner, Owner)) for owner in texts]
            spellings = [*exact, *(f"JSON_QUOTE({each})" for each in exact), *map(self._quote, _as_uuids(texts))]
            options.append(f"{self._among(other, texts)} AND CONCAT({other}) IN ({', '.join(spellings)})")
        return f"({' OR '.join(options)})"

    def equals_text(self, other: str, text: str) -> str:
        return f"({text} = {other} AND CONCAT({other}) IN ({text}, JSON_QUOTE({text})))"

    def misreads(self, owner: str) -> bool:
        return not (Owner.is_integer(owner) and abs(int(owner)) < EXACT_IN_A_DOUBLE)

    def _among_numbers(self, other: str, owners: Sequence[str]) -> str:
        """MySQL may trust an index that ignores spaces at the end, and drop the exact test of a bare column."""
        as_json = self._exact([f'"{owner}"' for owner in owners])
        again = f"COALESCE({other}) IN ({self._exact(owners)}) OR CONCAT({other}) IN ({as_json})"
        return f"{self._among(other, owners)} AND ({again})"

    def _exact(self, owners: Sequence[str]) -> str:
        return ", ".join(self._bind(Value(owner, Owner)) for owner in owners)

    def _among(self, other: str, owners: Sequence[str]) -> str:
        exact = f"{other} IN ({self._exact(owners)})"
        return f"{exact} AND {other} IN ({', '.join(map(self._quote, owners))})" if self.by_index else exact


def _column(schema: str, table: str, name: str, type: str, sized_type: str, collation: str) -> TableColumn:
    holds = HOLDS.get(sized_type) or HOLDS.get(type) or (Holds.TEXT if collation else Holds.OTHER)
    return TableColumn(schema, table, name, holds, bool(collation) and collation not in EXACT_COLLATIONS)


def _as_uuids(texts: Sequence[str]) -> list[str]:
    """Return those texts that are UUIDs, as MariaDB prints them."""
    found = []
    for text in texts:
        with suppress(ValueError):
            found.append(str(UUID(text)))
    return found
