"""How PostgreSQL compares owners and params.

An owner is written as a literal with no type, so that it can meet an integer or a UUID. It then also takes the rules of
`citext` or of a nondeterministic collation, in which `Ann` may equal `ann`. A database with neither needs no help.
"""

from collections.abc import Callable, Collection, Sequence
from functools import cached_property

from exportjobs.exports.model.conditions import Owner, Value
from exportjobs.exports.sources.postgres.transaction import ReadTransaction
from exportjobs.exports.sql.reach import Holds, TableColumn
from exportjobs.exports.sql.rules import Rules

# Before PostgreSQL 12 there is no column `collisdeterministic`.
LOOSE_COLLATIONS = (
    "SELECT oid FROM pg_collation c WHERE oid >= 16384 AND to_json(c) ->> 'collisdeterministic' = 'false'"
)
HAS_LOOSE_TEXT = f"SELECT EXISTS (SELECT FROM pg_type WHERE typname = 'citext') OR EXISTS ({LOOSE_COLLATIONS})"
# A type is known by the function that reads it, which a domain shares with its base. A user's function counts as a
# table, whose columns are its arguments and its result.
COLUMNS = f"""
    WITH RECURSIVE named AS (
        SELECT relname::text AS owner, attname::text AS name, atttypid AS type, attcollation AS collation_id
        FROM pg_class c JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
        WHERE relname = ANY({{names}}::name[]) AND relkind NOT IN ('i', 'I')
            AND (pg_table_is_visible(c.oid)
                OR relnamespace IN (SELECT oid FROM pg_namespace WHERE nspname = ANY({{names}}::name[])))
        UNION SELECT proname::text, coalesce(argument.name, proname::text), argument.type, 0::oid
        FROM pg_proc p,
            unnest(coalesce(proallargtypes, proargtypes::oid[]) || prorettype, proargnames) AS argument(type, name)
        WHERE proname = ANY({{names}}::name[]) AND p.oid >= 16384
            AND p.oid NOT IN (SELECT objid FROM pg_depend WHERE classid = 'pg_proc'::regclass AND deptype = 'e')
    ), parts AS (
        SELECT * FROM named
        UNION SELECT owner, coalesce(attname::text, name), coalesce(atttypid, nullif(typbasetype, 0), typelem),
            coalesce(attcollation, nullif(collation_id, 0), typcollation)
        FROM parts JOIN pg_type t ON t.oid = type LEFT JOIN pg_attribute ON attrelid = typrelid AND attnum > 0
        WHERE typbasetype <> 0 OR typcategory = 'A' OR typrelid <> 0
    )
    SELECT DISTINCT owner, name, typname::text, collation_id IN ({LOOSE_COLLATIONS}) AS is_loose
    FROM parts JOIN pg_type t ON t.oid = type WHERE typbasetype = 0 AND typcategory <> 'A'
"""
HOLDS = {
    **dict.fromkeys(["text", "varchar", "bpchar"], Holds.TEXT),
    **dict.fromkeys(["int2", "int4", "int8", "numeric"], Holds.EXACT_NUMBER),
    "citext": Holds.CASELESS_TEXT,
    "float4": Holds.FLOAT_32,
    "float8": Holds.FLOAT_64,
    "date": Holds.DATE,
    "timestamp": Holds.TIMESTAMP,
    "timestamptz": Holds.TIMESTAMPTZ,
}


class PostgresRules(Rules):
    exact_column = '{}::text collate "C"'
    prefix_test = "path like {} || '/%'"
    builders = "array[{0}], jsonb_build_array({0}::text), or readers ? {0} for a key"
    collated = '({} COLLATE "C")'
    has_strict_types = True
    own_casts = ("citext", "citext [ ]", "uuid", "uuid [ ]", "bytea")
    exact_takers = ("length", "char_length", "md5", "set_config", "quote_ident")
    stores = tuple(holds for holds in Holds if holds is not Holds.CHAR_32)

    def __init__(self, transaction: ReadTransaction, bind: Callable[[Value], str]) -> None:
        super().__init__()
        self._transaction, self._bind = transaction, bind

    def look_up(self, names: Collection[str]) -> list[TableColumn]:
        listed = self._bind(Value(sorted({*names, *map(str.lower, names)}), str))
        rows = self._transaction.rows(COLUMNS.format(names=listed))
        return [TableColumn("", table, name, HOLDS.get(type, Holds.OTHER), loose) for table, name, type, loose in rows]

    @cached_property
    def is_exact(self) -> bool:
        return self._transaction.value(HAS_LOOSE_TEXT) == b"f"

    def is_one_of(self, other: str, owners: Sequence[str]) -> str:
        return self.equals_text(other, *(self._bind(Value(owner, Owner)) for owner in owners))

    def equals_text(self, other: str, *texts: str) -> str:
        """The planner expects nearly every row to pass `<> 0`, so its estimates stay as they were."""
        as_text = ", ".join(f'CAST({text} AS text) COLLATE "C"' for text in texts)
        by_value = f"pg_typeof({other}) IN ('uuid'::regtype, 'numeric'::regtype)"
        exact = f'CAST({other} AS text) COLLATE "C" IN ({as_text}) OR {by_value}'
        return f"({other} IN ({', '.join(texts)}) AND CAST({exact} AS integer) <> 0)"

    def misreads(self, owner: str) -> bool:
        """An owner such as `007` is bound as `text`, which the server refuses to compare with a number."""
        return False
