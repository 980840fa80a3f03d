"""Reading on Django's own connection, and taking a statement after the host's `execute_wrapper`s have seen it."""

from collections.abc import Callable, Generator, Iterator
from contextlib import AbstractContextManager, closing, contextmanager
from datetime import UTC
from itertools import islice
from typing import Any, cast

from django.db import Error, connections, transaction

from exportjobs.contrib.django.plain import can_stream
from exportjobs.contrib.orm.query import BATCH, Hook, Link

FEW_ROWS = 100  # Django takes this many at once, however large they are.


class DjangoLink(Link):
    errors: tuple[type[Exception], ...] = (Error,)
    connection: Any

    def __init__(self, alias: str) -> None:
        self.connection = connections[alias]
        self.key, self.vendor, self.zone = f"django://{alias}", self.connection.vendor, self.connection.timezone or UTC
        self.errors = (Error, cast(Any, self.connection).Database.Error)

    @property
    def driver(self) -> Any:
        self.connection.ensure_connection()
        return self.connection.connection

    @property
    def in_hosts_transaction(self) -> bool:
        return bool(self.connection.in_atomic_block or not self.connection.get_autocommit())

    @contextmanager
    def _reading(self) -> Iterator[None]:
        """SQLite's `atomic` may be set to take the lock for writing at once, and an export needs none."""
        mode = self.connection.transaction_mode
        self.connection.transaction_mode = None
        try:
            with transaction.atomic(self.connection.alias):
                self.connection.transaction_mode = mode
                yield
        finally:
            self.connection.transaction_mode = mode

    def transaction(self) -> AbstractContextManager[object]:
        has_mode = getattr(self.connection, "transaction_mode", None)
        return self._reading() if has_mode else transaction.atomic(self.connection.alias)

    def connect_again(self) -> Any:
        return self.connection.Database.connect(**self.connection.get_connection_params())

    def send(self, sql: str, params: Any, hook: Hook) -> None:
        """Pass a statement through the host's wrappers. One of them may run statements of its own on the way."""
        own = list(params)

        def is_ours(final: str, given: Any, cursor: Any) -> bool:
            return given is own or sql in final

        with self._stepping_in(is_ours, hook), self.connection.cursor() as cursor:
            cursor.execute(sql, own)

    def results(self, queryset: Any, hook: Hook) -> Generator[Any, None, None]:
        """Yield what `list(queryset)` holds, in flat memory unless its class has its own way to fetch them."""
        if not can_stream(queryset):
            yield from list(queryset.all())
            return
        connection, cursors = self.connection, []
        earlier = vars(connection).get("chunked_cursor")

        def chunked_cursor() -> Any:  # The host's wrappers get the ordinary cursor that `list` would give them.
            cursors.append(connection.cursor())
            return cursors[-1]

        # The public `iterator` holds every row in memory under DISABLE_SERVER_SIDE_CURSORS.
        with closing(queryset._iterator(True, BATCH if queryset._prefetch_related_lookups else FEW_ROWS)) as results:
            connection.chunked_cursor = chunked_cursor
            try:
                with self._stepping_in(lambda sql, params, cursor: any(cursor is each for each in cursors), hook):
                    head = list(islice(results, 1))
            finally:
                del connection.chunked_cursor
                if earlier:
                    connection.chunked_cursor = earlier
            yield from head
            yield from results

    def _stepping_in(self, is_ours: Callable[[str, Any, Any], bool], hook: Hook) -> AbstractContextManager[object]:
        """Install our own `execute_wrapper`. It is added last, so it sees the statement after all of the host's."""
        originals: dict[int, Any] = {}

        def innermost(execute: Callable[..., Any], sql: str, params: Any, many: bool, context: Any) -> Any:
            wrapper = context["cursor"]
            if many or not is_ours(sql, params, wrapper):
                return execute(sql, params, many, context)
            wrapper.cursor = hook(originals.setdefault(id(wrapper), wrapper.cursor))
            return execute(sql, params, many, context)

        return self.connection.execute_wrapper(innermost)  # type: ignore[no-any-return]
