"""Giving a migration's new PostgreSQL tables the owner and the grants of the table that they replace."""

from exportjobs.store.db.database import Connection

_OWNER = "SELECT CAST(CAST(relowner AS regrole) AS TEXT) FROM pg_class WHERE oid = CAST(? AS regclass)"
_GRANTS = """
    SELECT privilege_type, CASE grantee WHEN 0 THEN 'PUBLIC' ELSE CAST(CAST(grantee AS regrole) AS TEXT) END
    FROM pg_class, aclexplode(relacl) WHERE oid = CAST(? AS regclass) AND grantee <> relowner"""


def copy(connection: Connection, model: str, tables: list[str]) -> None:
    """An admin may run the migration, and the service's own role may have nothing but grants."""
    [(owner,)], grants = connection.run(_OWNER, [model]), connection.run(_GRANTS, [model])
    for table in tables:
        connection.send(f"ALTER TABLE {table} OWNER TO {owner}")
        for privilege, role in grants:
            connection.send(f"GRANT {privilege} ON {table} TO {role}")
