"""`changed_by` on a `QuerySetDataset`."""

from datetime import UTC, datetime

import pytest

from exportjobs import Manager
from tests.contrib.shop.site import open_shop
from tests.support.django import in_own_process


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb"])
def test_an_increment_holds_what_the_orm_has_changed(kind, request, tmp_path):
    url = "sqlite:///shop.db" if kind == "sqlite" else request.getfixturevalue(kind).create_database()
    in_own_process(increments, tmp_path, url)


def increments(url):
    things = open_shop(url, rows=0, TIME_ZONE="America/Los_Angeles").Thing.objects
    from exportjobs.contrib.django import QuerySetDataset

    for _ in range(3):
        things.create(at=datetime(2020, 1, 1, tzinfo=UTC))
    jobs = Manager(workers=1)
    jobs.register(QuerySetDataset("things", lambda ctx: things.order_by("id"), columns=["id"], changed_by="at"))

    def export(since):
        job = jobs.wait(jobs.submit("things", {"since": since}).id)
        assert job.status == "succeeded", (job.error, job.error_detail)
        with jobs.open(job.id) as file:
            return file.read().split()[1:], job.next_since

    with jobs:
        ids, since = export(None)
        assert ids == [b"1", b"2", b"3"]
        things.filter(id=2).update(at=datetime.now(UTC))
        assert export(since)[0] == [b"2"]
