from collections import Counter
from types import SimpleNamespace

from hypothesis import given
from hypothesis import strategies as st

from exportjobs.webhooks.lines import IN_ALL, PER_OWNER, PER_RECEIVER, Lines, Receiver


@given(st.integers(1, 8), st.integers(1, 12), st.integers(1, 12))
def test_every_share_is_kept_and_used(owners, hosts, each):
    jobs = {
        f"{o}/{h}/{n}": SimpleNamespace(id=f"{o}/{h}/{n}", owner=str(o), webhook_url=f"http://h{h}.test/{n}")
        for o in range(owners)
        for h in range(hosts)
        for n in range(each)
    }
    lines = Lines()
    for job in [*jobs.values()] * 2:
        lines.add(job)

    taken = lines.take([])
    under_way = [Receiver.of(jobs[job_id]) for job_id in taken]
    assert len(taken) == min(IN_ALL, owners * min(PER_OWNER, hosts * min(PER_RECEIVER, each)))
    assert max(Counter(under_way).values()) <= PER_RECEIVER
    assert max(Counter(receiver.owner for receiver in under_way).values()) <= PER_OWNER
    assert lines.take(under_way) == []

    while more := lines.take([]):
        taken += more
    assert sorted(taken) == sorted(jobs)
