"""The console and the button with parts of the service on other origins."""

import pytest
from playwright.sync_api import expect

from exportjobs import api_keys, create_app
from exportjobs.store import credentials
from tests.support.threaded import serving


@pytest.fixture
def store_url(tmp_path):
    return f"sqlite:///{tmp_path}/jobs.db"


def test_a_download_follows_the_redirect_to_s3_and_a_missing_object_is_told(
    manager, bucket, s3, s3_relay, new_tab, stack, tmp_path
):
    jobs = stack.enter_context(manager(store=f"sqlite:///{tmp_path}/s3.db", results=f"s3://{bucket}/results"))
    jobs.wait(jobs.submit("write", {"name": "été.txt"}, owner="acme").id)
    url = stack.enter_context(serving(create_app(jobs, auth=api_keys(jobs))))
    bucket_url = f"http://127.0.0.1:{s3_relay.port}/"
    tab = new_tab(url, url, bucket_url)
    tab.sign_in(credentials.create_key(jobs.store, "acme"))
    assert tab.download() == ("été.txt", b"hello")
    assert not [each for each in tab.requests if each.url.startswith(bucket_url) and "authorization" in each.headers]

    for key in s3.objects(bucket):
        s3.client.delete_object(Bucket=bucket, Key=key)
    tab.field("Download", "link").click()
    expect(tab.alert).to_contain_text("The download failed.")
    assert tab.page.url == f"{url}/"
    tab.forgive("410")
