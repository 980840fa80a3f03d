"""`changed_by` on a `QuerySetDataset`."""

from datetime import UTC, datetime, timedelta

import pytest

from exportjobs import Manager, testing
from tests.contrib.shop.site import open_shop
from tests.support.django import in_own_process


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb"])
def test_an_increment_holds_what_the_orm_has_changed(kind, request, tmp_path):
    url = "sqlite:///shop.db" if kind == "sqlite" else request.getfixturevalue(kind).create_database()
    in_own_process(increments, tmp_path, url)


def increments(url):
    things = open_shop(url, rows=0, TIME_ZONE="America/Los_Angeles").Thing.objects
    from exportjobs.contrib.django import QuerySetDataset

    for year in (2020, 2022, 2021):
        things.create(at=datetime(year, 1, 1, tzinfo=UTC))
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


def test_a_changed_queryset_exports_every_row_even_if_only_a_time_has_moved(tmp_path):
    in_own_process(edits, tmp_path, "sqlite:///shop.db")


def edits(url):
    things = open_shop(url, rows=0).Thing.objects
    from exportjobs.contrib.django import QuerySetDataset

    for year in (2020, 2022, 2021):
        things.create(at=datetime(year, 1, 1, tzinfo=UTC))
    now = datetime.now(UTC).replace(microsecond=5)

    def export(since, **filters):
        dataset = QuerySetDataset("things", things.filter(**filters), columns=["id"], changed_by="at")
        job = testing.run(dataset, {"since": since}).job
        return job.next_since, (job.rows_done, "cursor_reset" in [warning.code for warning in job.warnings])

    since, first = export(None, id__gt=1, at__lt=now)
    assert first == (2, False)
    assert export(since, id__gt=1, at__lt=now)[1] == (1, False)
    assert export(since, id__gt=1, at__lt=now + timedelta(1))[1] == (2, True)
    since, widened = export(since, id__gt=0, at__lt=now)
    assert (widened, export(since, id__gt=0, at__lt=now)[1]) == ((3, True), (1, False))
