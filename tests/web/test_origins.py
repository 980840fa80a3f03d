"""`trusted_origins`: pages on other origins."""

import pytest
from playwright.sync_api import expect
from werkzeug.wrappers import Response

from exportjobs import ConfigError, Manager, create_app
from tests.support.browser import Tab
from tests.support.tenants import Tenants
from tests.support.threaded import serving

FRONT = "https://app.example.com"


def test_origins_are_read_as_browsers_write_them(monkeypatch):
    monkeypatch.setenv("EXPORTJOBS_TRUSTED_ORIGINS", "HTTPS://App.Example.com:443/, http://[::1]:8080,capacitor://app")
    assert Manager().settings.trusted_origins == (FRONT, "http://[::1]:8080", "capacitor://app")
    for wrong in ("*", "null", "app.example.com", "https://*.example.com", f"{FRONT}/exports"):
        with pytest.raises(ConfigError, match="is not an origin"):
            Manager(trusted_origins=[wrong])


def test_only_a_trusted_origin_may_write_and_gets_cors_headers(tmp_path):
    with Tenants(tmp_path, trusted_origins=[FRONT]) as service:
        acme, nobody = service.as_("acme"), service.with_key(None)
        for origin in (FRONT, "http://app.example.com", f"{FRONT}:444", f"{FRONT}.other.test", "null"):
            headers, trusted = {"Origin": origin, "Sec-Fetch-Site": "cross-site"}, origin == FRONT
            replies = [
                nobody("OPTIONS", "/v1/exports", headers | {"Access-Control-Request-Method": "POST"}),
                acme("POST", "/v1/exports", headers),
                nobody("GET", "/v1/jobs", headers),
                nobody("GET", "/console/button.js", headers),
            ]
            assert [reply.status_code for reply in replies] == [204, 202 if trusted else 403, 401, 200]
            for reply in replies:
                assert "Origin" in reply.vary
                assert reply.access_control_allow_origin == (FRONT if trusted else None)
                assert trusted or "Access-Control" not in str(reply.headers)


@pytest.mark.parametrize("login", ["cookie", "token"])
def test_in_a_browser_the_button_works_from_a_trusted_origin_and_no_other(browser, tmp_path, login):
    page = Response(mimetype="text/html")
    with (
        serving(page) as front,
        serving(page) as stranger,
        Tenants(tmp_path, trusted_origins=[front]) as service,
        serving(service.app if login == "token" else create_app(service.jobs, auth=from_cookie)) as url,
        browser.new_context() as context,
    ):
        page.set_data(f'<script type=module src="{url}/console/button.js"></script><export-button dataset=orders>')
        context.add_cookies([{"name": "user", "value": "acme", "url": url}])
        tab = Tab(context.new_page())
        tab.page.goto(front)
        expect(button := tab.page.locator("export-button")).to_have_attribute("state", "idle")
        if login == "token":
            button.evaluate("(button, key) => { button.token = key }", service.key("acme"))
        name, content = tab.saved(button.get_by_role("button").first.click)
        assert (name, content.split(), tab.errors) == ("orders.csv", [b"id,note", b"0,acme"], [])

        tab.page.goto(stranger)
        send = "([url, method]) => fetch(url, {method, credentials: 'include'}).then(() => 'read', () => 'blocked')"
        for method, path in [("POST", "/v1/exports"), ("GET", "/v1/jobs")]:
            assert tab.page.evaluate(send, [url + path, method]) == "blocked"
        assert len(service.jobs.list()) == 1


def from_cookie(request):
    return request.cookies.get("user")
