"""`background` and `export` in a Django project."""

import io
import re

import pytest

from exportjobs import Canceled, JobError
from exportjobs.testing import isolated
from tests.support.django import in_own_process
from tests.support.processes import eventually


@pytest.mark.parametrize("sessions", ["db", "signed_cookies"])
def test_a_job_holds_what_its_user_would_have_got_at_the_click(tmp_path, sessions):
    in_own_process(views, tmp_path, sessions)


def test_a_user_is_mailed_a_link_to_the_page_of_a_view_or_an_admin_export(tmp_path):
    in_own_process(mails, tmp_path)


def mails():
    from tests.replay.office.site import Visitor, jobs, open_office, urlpatterns

    models = open_office()
    from django.contrib import admin
    from django.core import mail
    from django.http import HttpResponse
    from django.urls import path

    from exportjobs.contrib.django import background, export_action
    from tests.replay.test_admin import act

    admin.site.register(models.Order, actions=[export_action(jobs, format="csv")])
    view = background(jobs)(lambda request: HttpResponse(content_type="text/csv"))
    urlpatterns.extend([path("admin/", admin.site.urls), path("slow", view)])
    jobs.relocate("sqlite:///jobs.db", "results")
    jobs.may_start = False
    ann = Visitor()
    links = [ann.get("/slow").location, act(ann, "/admin/office/order/").location]
    for link in links:
        assert ann.get(link).json["can_notify"] and ann.post(f"{link}/notify").json["notify"]

    jobs.may_start = True
    with jobs:
        eventually(lambda: len(getattr(mail, "outbox", ())) == 2)
    assert [each.to for each in mail.outbox] == [["ann@example.com"]] * 2
    pages = {re.search(r"http://localhost(\S+)", each.body)[1] for each in mail.outbox}
    assert pages == {link.replace("/v1/", "/console/") for link in links}
    assert all("<export-button" in ann.get(page).text for page in pages)


def views(sessions):
    from tests.replay.office.site import Visitor, application, current, jobs, open_office, outcome, urlpatterns

    models = open_office(sessions=sessions)
    from django.contrib.auth.decorators import login_required
    from django.contrib.auth.models import User
    from django.contrib.sessions.models import Session
    from django.core.signals import got_request_exception, request_finished
    from django.http import HttpResponse, StreamingHttpResponse
    from django.test import Client as TestClient
    from django.urls import path, reverse
    from django.utils.decorators import method_decorator
    from django.utils.translation import gettext_lazy
    from django.views import View
    from django.views.decorators.cache import cache_page
    from werkzeug.test import Client

    from exportjobs.contrib.django import background, export

    @login_required
    @background(jobs, when=lambda request: "form" not in request.GET)
    def statement(request, year):
        request.session["org"] = "changed by the job"
        words = [request.org, year, current.user, getattr(current, "region", None), *request.POST.getlist("a")]
        return HttpResponse(" ".join(map(str, words)) + " " * 300, "text/plain")

    @method_decorator(background(jobs), name="get")
    class Stream(View):
        def get(self, request):
            return StreamingHttpResponse((order.card for order in models.Order.objects.iterator()), "text/csv")

    def orders(request):
        found = models.Order.objects.filter(org=request.session.pop("once", request.org)).order_by("id")
        if "values" in request.GET:
            return export(jobs, request, found.values("id"), format="jsonl")
        return export(jobs, request, found, columns=["id", "customer__name"], format="csv")

    def stopped(request):
        def rows():
            models.Order.objects.update(card="sent")
            yield {"id": 1}
            raise Canceled if "cancel" in request.GET else JobError("no such month")

        return export(jobs, request, rows())

    def masked(request):
        found = models.Order.objects.filter(org=request.org).order_by("id")
        found = found.values("id", "card") if "values" in request.GET else found
        for order in found:
            (order if "values" in request.GET else vars(order)).update(card="****", rank=7)
        columns = ["id", "card", *([] if "values" in request.GET else ["rank", "customer__name"])]
        return export(jobs, request, found, columns=columns, filename=gettext_lazy("cards"))

    def forgiving(request):
        def rows():
            yield {"id": 1}
            raise ValueError

        try:
            return (
                export(jobs, request, rows())
                if "export" in request.GET
                else background(jobs)(lambda _: [*rows()])(request)
            )
        except ValueError:
            return HttpResponse('{"error": "Sorry"}', "application/json")

    @background(jobs)
    def link(request):
        return HttpResponse(f"{reverse(once)} {request.path}", "text/plain")

    def once(request):
        request.session["once"] = "globex"
        return HttpResponse()

    urlpatterns.extend([path("é/<year>", statement), path("link", link), path("stream", Stream.as_view())])
    urlpatterns.extend([path("orders", orders), path("once", once), path("stopped", stopped)])
    urlpatterns.extend([path("masked", masked), path("forgiving", forgiving), path("cached", cache_page(60)(orders))])

    with isolated(jobs) as queue:
        ann = Visitor()
        reply = ann.get("/é/2026", headers={"Accept-Encoding": "gzip"})
        ann.switch("globex")
        assert outcome(reply).strip() == b"acme 2026 ann north"
        assert ann.get(reply.location).json["status"] == "succeeded"
        assert outcome(ann.get("/orders")).splitlines()[1:] == [b"4,Ann"]  # The real session is unchanged.
        assert Session.objects.count() == (sessions == "db")
        assert ann.get("/é/1?form").text.startswith("globex 1")

        ann.switch("acme")
        assert outcome(ann.get("/orders")).decode() == "ID,Customer name\n1,Ann\n2,Zoë\n3,\n"
        assert outcome(ann.get("/orders?values")).split() == [b'{"id":1}', b'{"id":2}', b'{"id":3}']
        ann.get("/once")
        assert outcome(ann.get("/orders")).splitlines()[1:] == [b"4,Ann"]
        assert outcome(ann.get("/stream")) == b"4242-00004242-00014242-00024242-0003"

        # The view has changed the queryset's objects, as it would for its page.
        assert outcome(ann.get("/masked")).splitlines()[1:3] == [b"1,****,7,Ann", "2,****,7,Zoë".encode()]
        assert outcome(ann.get("/masked?values")).splitlines()[1:3] == [b"1,****", b"2,****"]
        for query in ("export", "background"):  # The host answers a crash with a 200.
            outcome(ann.get(f"/forgiving?{query}"))
            assert (jobs.list()[0].status, jobs.list()[0].error_code) == ("failed", "internal_error")
        assert outcome(ann.get("/cached")) == outcome(ann.get("/cached"))

        fields = [("csrfmiddlewaretoken", ann.token), ("a", ""), ("a", "\r\nb")]
        body = "".join(f'--x\r\nContent-Disposition: form-data; name="{n}"\r\n\r\n{v}\r\n' for n, v in fields)
        reply = ann.post("/é/1", data=f"{body}--x--\r\n", content_type="multipart/form-data; boundary=x")
        assert outcome(reply).strip() == b"acme 1 ann north  \r\nb"
        for kind in ("application/x-www-form-urlencoded", "multipart/form-data"):
            reply = ann.send("/é/1", {"a": ["é", "&"]}, content_type=kind)
            assert outcome(reply).decode().strip() == "acme 1 ann north é &"
        assert ann.send("/é/1", {"a": (io.BytesIO(b"x"), "a.txt")}).status_code == 415
        assert ann.send("/é/1", {"a": "x" * (1 << 20)}).status_code == 413
        assert Client(application).get("/orders").status_code == 401

        reply = ann.get("/é/1", base_url="http://localhost/shop")
        assert reply.location.startswith("/shop/exports/v1/") and outcome(reply).startswith(b"acme 1")
        assert outcome(ann.get("/link", base_url="http://localhost/shop")) == b"/shop/once /shop/link"

        # The host rolls back and finishes the request, and reports no crash.
        signals = []
        got_request_exception.connect(lambda **_: signals.append("crash"), weak=False)
        request_finished.connect(lambda **_: signals.append("finished"), weak=False)
        assert outcome(ann.get("/stopped")) == "no such month"
        ann.get("/stopped?cancel")
        signals.clear()
        assert not queue.drain()[0].file and signals == ["finished"]
        assert not models.Order.objects.filter(card="sent")
        jobs.cancel(jobs.list()[0].id)

        tester = TestClient()  # which sends no CSRF token
        tester.force_login(User.objects.get())
        assert outcome(tester.post("/é/1", {"a": "b"})).split() == [b"None", b"1", b"ann", b"None", b"b"]

        replies = [ann.get("/é/2"), ann.get("/orders")]
        User.objects.update(is_active=False)
        assert "signed out" in outcome(replies[0]) and "no longer have access" in outcome(replies[1])
