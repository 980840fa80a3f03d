from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from exportjobs import ConfigError, InvalidRequest, Manager
from exportjobs.tasks.params import Param, Params
from exportjobs.tasks.task import FunctionTask


@pytest.mark.parametrize(
    ("kind", "given", "value"),
    [
        (int, " 42\r", 42),
        (float, Decimal("0.1"), 0.1),
        (Decimal, Decimal("12345678901234567.89"), Decimal("12345678901234567.89")),
        (bool, "TRUE", True),
        (date, "2026-01-31", date(2026, 1, 31)),
        (datetime, "2026-01-31 12:00Z", datetime(2026, 1, 31, 12, tzinfo=UTC)),
        (UUID, "A" * 32, UUID("a" * 32)),
        ("list[int]", "7", [7]),
        (str | None, None, None),
        (str, " 007 ", " 007 "),
    ],
)
def test_a_value_is_read_as_people_send_it(kind, given, value):
    assert Param.declared("p", kind).parse(given) == value


@pytest.mark.parametrize(
    ("kind", "given"),
    [
        (int, True),
        (int, Decimal("1.5")),
        (int, "1,000"),
        (float, "nan"),
        (Decimal, "1e-999999"),
        (bool, 1),
        (date, "01/02/2026"),
        (date, "2026-01-31T12:00:00"),
        (datetime, 2026),
        (str, 5),
        (str, "a\0b"),
        (str, "\ud800"),
        (str, None),
        (list[int], [1] * 10_001),
    ],
)
def test_a_value_that_would_have_to_be_bent_is_refused_by_name(kind, given):
    with pytest.raises(InvalidRequest, match=r"^params\.p must"):
        Param.declared("p", kind).parse(given)


VALUES = st.one_of(
    st.text(st.characters(exclude_characters="\0", exclude_categories=["Cs"])),
    st.integers(),
    st.floats(allow_nan=False, allow_infinity=False),
    st.decimals(-(10**30), 10**30, places=12),
    st.booleans(),
    st.dates(),
    st.datetimes(timezones=st.sampled_from([None, UTC])),
    st.uuids(),
)


@given(VALUES)
def test_a_param_reaches_its_task_unchanged_through_the_store(value):
    def task(ctx, *, p):
        return p

    task.__annotations__["p"] = type(value)
    wrapped = FunctionTask(task)
    stored = msgspec.json.encode(wrapped.validate({"p": value}, None))
    assert wrapped.run(None, msgspec.json.decode(stored)) == value


def test_missing_and_unknown_params_are_named():
    params = Params.of_types({"since": date, "limit": (int, 10)})
    assert params.parse({"since": "2026-01-01"}) == {"since": date(2026, 1, 1), "limit": 10}
    with pytest.raises(InvalidRequest, match=r"params\.since is required"):
        params.parse({})
    with pytest.raises(InvalidRequest, match="no param 'snice'; did you mean 'since'"):
        params.parse({"snice": 1})


def positional(ctx, month: date): ...


def untyped(ctx, *, month): ...


def unsupported(ctx, *, month: dict): ...


@pytest.mark.parametrize(
    ("function", "options", "message"),
    [
        (positional, {}, "keyword-only"),
        (untyped, {}, "a type"),
        (unsupported, {}, "use str, int"),
        (lambda: None, {}, "context"),
        (lambda ctx: None, {"attempt": 2}, "did you mean 'attempts'"),
        (lambda ctx: None, {"allow": "ann"}, "list of owners"),
    ],
)
def test_a_wrongly_declared_task_is_refused_at_once(function, options, message):
    with pytest.raises(ConfigError, match=message):
        Manager().task(function, **options)
