from collections import Counter

from hypothesis import given
from hypothesis import strategies as st

from exportjobs.store.deliveries import WEBHOOK, Owed
from exportjobs.webhooks.backlog import IN_ALL, PER_OWNER, PER_RECEIVER, Backlog, Receiver


@given(st.integers(1, 8), st.integers(1, 12), st.integers(1, 12))
def test_every_share_is_kept_and_used(owners, hosts, each):
    jobs = {
        Owed(f"{o}/{h}/{n}", WEBHOOK, str(o), f"http://h{h}.test/{n}")
        for o in range(owners)
        for h in range(hosts)
        for n in range(each)
    }
    backlog = Backlog()
    for job in sorted(jobs) * 2:
        backlog.add(job)

    taken = backlog.take([])
    under_way = [Receiver.of(owed) for owed in taken]
    assert len(taken) == min(IN_ALL, owners * min(PER_OWNER, hosts * min(PER_RECEIVER, each)))
    assert max(Counter(under_way).values()) <= PER_RECEIVER
    assert max(Counter(receiver.owner for receiver in under_way).values()) <= PER_OWNER
    assert backlog.take(under_way) == []

    while more := backlog.take([]):
        taken += more
    assert sorted(taken) == sorted(jobs)
