"""Reading a statement's rows as the server streams them, a block at a time."""

import time
from collections.abc import Callable
from functools import partial

from exportjobs.exports.sources.base import BLOCK_CELLS, BLOCK_SECONDS, Block, block_bytes, source_busy
from exportjobs.exports.sources.mysql.dialect import MysqlSql
from exportjobs.exports.sources.mysql.statements import Connection, check_warnings
from exportjobs.exports.sql.select import Select
from exportjobs.exports.sql.subqueries import NO_LIMIT


def stream_rows(connection: Connection, sql: MysqlSql, select: Select, emit: Callable[[Block], None]) -> None:
    from exportjobs.exports.sources.mysql.decode import decode  # This loads polars.

    if select.limit is not None:
        connection.run(f"SET sql_select_limit = {select.limit}")
    with connection.streamed(sql.statement(select)) as fields:
        if len(fields) != len(select.columns):
            raise source_busy("the columns changed as the export began")
        most_bytes = block_bytes(len(select.columns))
        block: list[bytes] = []
        size, deadline = 0, time.monotonic() + BLOCK_SECONDS
        for rows, more in connection.wire.rows():
            block += rows
            size += more
            if size > most_bytes or len(block) * len(select.columns) > BLOCK_CELLS or time.monotonic() > deadline:
                emit(Block(partial(decode, select.columns, block), size))
                block, size, deadline = [], 0, time.monotonic() + BLOCK_SECONDS
    if connection.wire.warning_count:
        check_warnings(connection.run(f"SHOW WARNINGS LIMIT {2**16}"), connection.texts)
    if select.limit is not None:
        connection.run(f"SET sql_select_limit = {NO_LIMIT}")
    if block:
        emit(Block(partial(decode, select.columns, block), size))
