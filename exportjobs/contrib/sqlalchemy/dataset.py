"""A SQLAlchemy `select` as a dataset."""

from collections.abc import Callable, Sequence
from typing import Any, Unpack

from sqlalchemy.orm import Session

from exportjobs.contrib.orm.dataset import OrmDataset
from exportjobs.contrib.orm.errors import translated
from exportjobs.contrib.orm.query import OrmQuery
from exportjobs.contrib.sqlalchemy.link import SessionLink
from exportjobs.contrib.sqlalchemy.query import SelectQuery, is_select
from exportjobs.errors import ConfigError
from exportjobs.exports.datasets.database import DatabaseOptions
from exportjobs.exports.model.declared import Column
from exportjobs.exports.model.source_timezone import checked_timezone
from exportjobs.exports.sources.base import bad_query


class SelectDataset(OrmDataset):
    """`select` is a function of the context and params. `session` makes a session, as a `sessionmaker` does."""

    def __init__(
        self,
        name: str,
        select: Callable[..., Any] | Any,
        *,
        session: Any,
        source_timezone: str | None = None,
        **options: Unpack[DatabaseOptions],
    ) -> None:
        is_fixed = is_select(select)
        if not is_fixed and (not callable(select) or isinstance(select, type)):
            raise ConfigError(f"{name}: select must be a function that returns one, such as lambda ctx: select(Order)")
        if not (callable(session) or isinstance(session, Session)):
            raise ConfigError(f"{name}: session must make a session, as a sessionmaker or db.session does")
        super().__init__(name, (lambda ctx: select) if is_fixed else select, **options)
        self.source_timezone, self._session = checked_timezone(name, source_timezone), session

    def make_query(self, given: Callable[[], Any], columns: Sequence[Column], hidden: Sequence[str]) -> OrmQuery:
        link = SessionLink(self._session)
        try:
            with translated(link.errors):
                if not is_select(found := given()):
                    raise bad_query(f"the dataset's function must return a select, not {type(found).__name__}")
                return SelectQuery(link, found, columns, hidden)
        except BaseException:
            link.close()
            raise
