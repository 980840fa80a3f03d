"""The values behind a SQL dataset's `:name`s: the caller's params, and the job's trusted owner and context."""

from collections.abc import Iterable, Mapping, Sequence
from datetime import date, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID

from exportjobs.errors import ConfigError, InvalidRequest
from exportjobs.exports.model.conditions import Owner, Value, Zones
from exportjobs.exports.sql.lexer import Dialect
from exportjobs.exports.sql.query import Query
from exportjobs.exports.sql.select import Relation
from exportjobs.tasks import django
from exportjobs.tasks.params import Param, Params

STAND_INS = {int: 1, str: "1", float: 1.0, Decimal: Decimal(1), bool: True, UUID: UUID(int=1)}
STAND_INS |= {date: date(2000, 1, 1), datetime: datetime(2000, 1, 1)}


class Binds:
    def __init__(self, dataset: str, params: Params, context: Mapping[str, Any], has_own_source: bool) -> None:
        """`has_own_source` says that a function chooses each job's database."""
        self._has_own_source = has_own_source
        if not isinstance(context, Mapping):
            raise ConfigError(f'{dataset}: context must give each name a type, such as {{"tenant": int}}')
        self._dataset, self._params, self._context = dataset, params, Params.of_types(context)
        self.needs_owner = False
        if "owner" in params or "owner" in context:
            raise ConfigError(f"{dataset}: :owner is always the job's owner, and cannot be a param or in context")
        for name in params.keys() & context.keys():
            raise ConfigError(f"{dataset}: both params and context declare {name!r}")
        try:
            self._defaults, self._context_defaults = _defaults(params), _defaults(self._context)
        except InvalidRequest as error:
            raise ConfigError(f"{dataset}: the default of {error}") from None

    def check_use(self, statements: Sequence[str], dialects: Iterable[Dialect]) -> None:
        """Raise `ConfigError` unless the SQL uses every param, and no name that is not declared.

        Dialects differ in what is a string or a comment. While several are possible, only sure mistakes are raised.
        """
        uses = [{name for statement in statements for name in each.param_names(statement)} for each in dialects]
        surely, maybe = set.intersection(*uses), set().union(*uses)
        for name in surely - {"owner", *self._params, *self._context}:
            raise ConfigError(f"{self._dataset}: the query uses :{name}, which params does not declare")
        for name in self._params.keys() - maybe:
            raise ConfigError(f"{self._dataset}: params declares {name!r}, but there is no :{name} in a query")
        self.needs_owner |= "owner" in maybe

    def trusted(self, owner: str | None, context: Mapping[str, Any]) -> dict[str, Any]:
        """Return the context, with the declared names typed. An error names no value, since no caller may see one."""
        if self.needs_owner and owner is None:
            raise InvalidRequest(f"dataset {self._dataset!r} holds each owner's own rows, and this job has no owner")
        if (
            self.needs_owner
            and django.is_tenants(context)
            and not (self._has_own_source or django.SCHEMA in self._context)
        ):
            raise InvalidRequest(
                f"dataset {self._dataset!r} goes by :owner alone, which users of different tenants share;"
                f" it must also bind {django.SCHEMA!r} from its context, or have a function as its source"
            )
        values = {**self._context_defaults, **context}
        for name, param in self._context.items():
            try:
                values[name] = param.parse(values[name])
            except (KeyError, InvalidRequest):
                needed = f"{name!r}, as {param.type_name}, in its job's trusted context"
                raise InvalidRequest(f"dataset {self._dataset!r} needs {needed}") from None
        return values

    def of_job(
        self, params: Mapping[str, Any], owner: str | None, trusted: Mapping[str, Any], dialect: Dialect, zones: Zones
    ) -> dict[str, Value]:
        values = self._values({**trusted, **self._params.parse({**self._defaults, **params})}, owner, dialect)
        return {name: v._replace(zones=zones) if v.kind in (date, datetime) else v for name, v in values.items()}

    def sample(self, dialect: Dialect, nulls: bool = True) -> dict[str, Value]:
        """Return made-up values with which the query can be described without a job.

        With `nulls`, a param with no default is NULL, unless it is an int, which may be a LIMIT.
        """
        made = {
            name: [STAND_INS[param.kind]] if param.many else STAND_INS[param.kind]
            for name, param in (self._params | self._context).items()
            if param.type_name == "int" or not nulls
        }
        return self._values(made | self._context_defaults | self._defaults, None if nulls else "1", dialect)

    def rely_on_policies(self, setup: Sequence[Relation], query: str, dialect: Dialect) -> bool:
        """Whether only row-level security keeps the tenants apart.

        That is so if the setup passes the owner or the context to the database, and neither the query's conditions nor
        the search path uses it.
        """
        handed = {name for statement in setup for name in statement.params} & {"owner", *self._context}
        by_schema = {name for each in setup if "search_path" in each.query.lower() for name in each.params}
        choosing = Query(dialect, query).choosing_params()
        return bool(handed - choosing) and "owner" not in choosing and not handed & by_schema  # Any may be the tenant.

    def _values(self, given: Mapping[str, Any], owner: str | None, dialect: Dialect) -> dict[str, Value]:
        values = {name: Value(given.get(name), param.kind, param.many) for name, param in self._params.items()}
        values |= {name: _exact(given.get(name), param, dialect) for name, param in self._context.items()}
        return values | {"owner": Value(owner, Owner)}


def _defaults(params: Params) -> dict[str, Any]:
    return {name: param.parse(param.default) for name, param in params.items() if not param.required}


def _exact(value: Any, param: Param, dialect: Dialect) -> Value:
    """Have a context's text compared as exactly as an owner is, and its numbers too if text could pass for them."""
    if param.kind is str or (param.kind is int and dialect.reads_text_as_numbers):
        return Value(value if value is None or param.many else str(value), Owner, param.many)
    return Value(value, param.kind, param.many)
