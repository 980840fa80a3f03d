from collections import Counter

import pytest
from hypothesis import given
from hypothesis import strategies as st

from exportjobs.follow_ups.backlog import PER_ROUTE, Backlog, Route
from exportjobs.store.follow_ups import Owed

PLACES = 256


def fill(backlog, owners, receivers, each):
    """Return the route of each follow-up that is added."""
    routes = {
        Owed(f"{owner}/{receiver}/{number}", "webhook", "", str(owner)): Route("webhook", PLACES, str(owner), receiver)
        for owner in owners
        for receiver in receivers
        for number in range(each)
    }
    for owed, route in [*routes.items()] * 2:
        backlog.add(owed, route)
    return routes


@given(st.integers(1, 40), st.integers(1, 8), st.integers(1, 12))
def test_every_share_is_kept_and_everything_is_taken_once(owners, receivers, each):
    backlog = Backlog()
    routes = fill(backlog, range(owners), range(receivers), each)
    taken = backlog.take([])
    under_way = [routes[owed] for owed in taken]
    assert min(owners * receivers, 128) <= len(taken) <= PLACES
    assert max(Counter(under_way).values()) <= PER_ROUTE
    assert backlog.take(under_way) == []
    while more := backlog.take([]):
        taken += more
    assert sorted(taken) == sorted(routes)


@pytest.mark.parametrize(("owners", "receivers"), [(32, 1), (1000, 1), (1, 1000), (32, 4)])
def test_whatever_hangs_leaves_room_for_another_owners_other_receiver(owners, receivers):
    backlog = Backlog()
    hanging = fill(backlog, range(owners), range(receivers), 10)
    under_way = [hanging[owed] for owed in backlog.take([])]
    other = fill(backlog, ["other"], ["elsewhere"], 1)
    assert backlog.take(under_way) == [*other]
