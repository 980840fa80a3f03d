"""A queryset is read only on Django's own connection, which has the tenant's session state."""

import pytest

from exportjobs import ConfigError
from tests.contrib.shop.site import open_shop
from tests.support.django import in_own_process


def test_streams_are_refused_with_the_reason(tmp_path):
    in_own_process(refused, tmp_path, "sqlite:///shop.db")


def refused(url):
    things = open_shop(url, rows=0).Thing.objects
    from exportjobs.contrib.django import QuerySetDataset

    with pytest.raises(ConfigError, match=r"things: a QuerySetDataset takes no streams, since .* tenant's schema"):
        QuerySetDataset("things", things, columns=["id"], resume_by="id", streams=4)
