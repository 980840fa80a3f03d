"""The pages of a real Django site in Chromium: a view in the background, the admin's page and the console."""

import re
import threading

from tests.support.django import in_own_process
from tests.support.processes import program


def test_each_page_mails_the_user_and_the_console_follows_the_login(tmp_path):
    program("chromium")
    in_own_process(visit_the_office, tmp_path)


def open_slow_office(gate):
    """Return the site's app and manager. Its exports run until the event `gate` is set."""
    from tests.replay.office.site import application, jobs, open_office, urlpatterns

    models = open_office()
    from django.conf import settings
    from django.contrib import admin
    from django.contrib.auth.models import User
    from django.http import HttpResponse
    from django.urls import path

    from exportjobs import Column
    from exportjobs.contrib.django import background, export_action

    @background(jobs)
    def statement(request):
        gate.wait()
        return HttpResponse(f"for {request.user}", headers={"Content-Disposition": 'attachment; filename="a.txt"'})

    settings.EMAIL_BACKEND = "django.core.mail.backends.locmem.EmailBackend"
    User.objects.create(username="ann", email="ann@example.com", is_staff=True, is_superuser=True)
    slow = Column("slow", value=lambda order: gate.wait())
    admin.site.register(models.Order, actions=[export_action(jobs, format="csv", columns=["id", slow])])
    urlpatterns += [
        path("", lambda request: HttpResponse('<a href="/statement">Statement</a>')),
        path("statement", statement),
        path("admin/", admin.site.urls),
        path("static/<path:name>", lambda request, name: HttpResponse(content_type="text/css")),
    ]
    return application, jobs


def visit_the_office():
    gate = threading.Event()
    application, jobs = open_slow_office(gate)
    from django.core import mail
    from playwright.sync_api import expect

    from tests.support.browser import Tab, chromium
    from tests.support.processes import eventually
    from tests.support.threaded import serving

    def ask_for_mail(count):
        """Return the bytes of the file, having checked that the mail's link leads to it."""
        tab.press("Email me when it is ready")
        expect(page.get_by_text("You will get an email when it is ready.")).to_be_visible()
        name, data = tab.saved(gate.set)
        gate.clear()
        [message] = eventually(lambda: getattr(mail, "outbox", [])[count - 1 :])
        assert message.to == ["ann@example.com"]
        page.goto(re.search(rf"{url}/\S+", message.body)[0])
        expect(tab.field(f"Download {name}", "link")).to_be_visible()
        return data

    with jobs, serving(application) as url, chromium() as browser:
        tab = Tab(page := browser.new_context().new_page())
        page.request.get(f"{url}/switch/ann/acme")
        page.goto(url)
        tab.field("Statement", "link").click()
        expect(tab.field("Back", "link")).to_have_attribute("href", "/")
        assert ask_for_mail(1) == b"for ann"

        page.goto(f"{url}/admin/office/order/")
        page.locator("[name=_selected_action]").first.check()
        page.locator("[name=action]").select_option(index=2)
        page.locator("[name=index]").click()
        assert len(ask_for_mail(2).splitlines()) == 2

        page.goto(f"{url}/exports/")
        expect(page.get_by_role("banner")).to_contain_text("ann")
        expect(tab.field("Back to the site", "link")).to_have_attribute("href", "/")
        expect(tab.rows).to_contain_text(["a.txt"])
        page.request.get(f"{url}/switch/bob/acme")
        page.evaluate("dispatchEvent(new Event('focus'))")
        expect(page.get_by_role("banner")).to_contain_text("bob")
        expect(page.get_by_text("No jobs yet")).to_be_visible()
