"""A session's own connection, and how to step in after all of the host's event hooks."""

import threading
from contextlib import AbstractContextManager, nullcontext
from typing import Any

from sqlalchemy import event
from sqlalchemy.exc import DBAPIError
from sqlalchemy.orm import Session, scoped_session

from exportjobs.contrib.orm.query import Declined, Hook, Link
from exportjobs.errors import ConfigError

HOOK = "exportjobs_hook"  # The execution option that marks a statement as ours.
_listening = threading.Lock()


class SessionLink(Link):
    """A session that a factory makes is closed afterwards. One that the host also uses is left as it was found."""

    errors: tuple[type[Exception], ...] = (DBAPIError,)

    def __init__(self, given: Any) -> None:
        self.session = given if isinstance(given, Session) else given()
        if not isinstance(self.session, Session):
            raise ConfigError(f"session must make a SQLAlchemy Session, not {type(self.session).__name__}")
        self._given, self._is_ours = given, not isinstance(given, Session | scoped_session)
        self._was_in_transaction = self.session.in_transaction()

    def bind_to(self, statement: Any, mapper: Any) -> None:
        """A session may have several engines, of which the statement chooses one."""
        self._binding = {"clause": statement, "mapper": mapper}
        self._engine = self.session.get_bind(**self._binding).engine
        self.vendor = {"mariadb": "mysql"}.get(name := self._engine.dialect.name, name)
        self.errors = (DBAPIError, self.dialect.dbapi.Error)
        self.key = f"sqlalchemy://{id(self._given)}/{id(self._engine)}"
        with _listening:
            if not event.contains(self._engine, "do_execute", _step_in):
                event.listen(self._engine, "do_execute", _step_in)

    @property
    def dialect(self) -> Any:
        return self._engine.dialect

    @property
    def driver(self) -> Any:
        return self.session.connection(bind_arguments=dict(self._binding)).connection.dbapi_connection

    @property
    def in_hosts_transaction(self) -> bool:
        return self._was_in_transaction

    def transaction(self) -> AbstractContextManager[object]:
        return nullcontext()  # A session is always in one.

    def connect_again(self) -> Any:
        return self._engine.raw_connection()

    def execute(self, statement: Any, hook: Hook) -> Any:
        return self.session.execute(statement, execution_options={HOOK: hook})

    def send(self, statement: Any, hook: Hook) -> None:
        def decline_if_wrapped(state: Any) -> None:
            """A hook that calls `invoke_statement` has the result in its hands, and may change or cache it."""
            if "_sa_skip_events" in state.bind_arguments:
                raise Declined

        def noted(cursor: Any) -> Any:
            used.append(cursor)
            return hook(cursor)

        used: list[Any] = []
        event.listen(self.session, "do_orm_execute", decline_if_wrapped)
        try:
            self.execute(statement, noted).close()
        finally:
            event.remove(self.session, "do_orm_execute", decline_if_wrapped)
        if not used:
            raise Declined

    def close(self) -> None:
        if self._is_ours:
            self.session.close()
        elif not self._was_in_transaction and self.session.in_transaction():
            self.session.rollback()


def _step_in(cursor: Any, statement: str, parameters: Any, context: Any) -> bool:
    """SQLAlchemy calls this in place of the driver, for every statement of the engine."""
    if not (hook := context and context.execution_options.get(HOOK)):
        return False
    own = hook(cursor)
    own.execute(statement, parameters)
    context.cursor = own
    return True
