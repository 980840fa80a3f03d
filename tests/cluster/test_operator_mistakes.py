"""Machines that share a store must share their results too."""

import shutil

import pytest

from exportjobs import ConfigError, Unavailable
from exportjobs.results import open_results
from exportjobs.results.location_id import identity
from tests.support.processes import eventually


def test_a_machine_with_a_folder_of_its_own_refuses_to_start_while_another_is_up(manager, tmp_path):
    with manager(results=tmp_path / "first"):
        (tmp_path / "mounted").symlink_to(tmp_path / "first")
        with manager(results=tmp_path / "mounted") as sharing:
            sharing.check_ready()
        second = manager(results=tmp_path / "second")
        with pytest.raises(ConfigError, match=r"not these results.*an s3:// bucket, or a folder that they all mount"):
            second.start()
        with pytest.raises(Unavailable, match="does not share"):
            second.check_ready()
    with second:
        second.check_ready()


def test_a_folder_that_was_emptied_is_still_the_same_folder(manager, tmp_path):
    with manager(retention=0.2, lease=1) as first:
        before = first._lease.results
        shutil.rmtree(tmp_path / "results")
        eventually(lambda: first.store.run("SELECT 1 FROM exportjobs_workers WHERE results <> ?", [before]))
        with manager() as second:
            second.check_ready()


def test_a_bucket_is_known_by_its_name_and_prefix():
    same, alike, other = (identity(open_results(url), url) for url in ("s3://data/a", "S3://data//a/", "s3://data/b"))
    assert same == alike != other
