"""`export_action`, through the admin's own views."""

import re
from html import unescape

import pytest

from exportjobs import Column
from exportjobs.contrib.django.admin.text import text_of
from exportjobs.testing import isolated
from tests.support.django import in_own_process
from tests.support.readers import read


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb"])
def test_an_export_holds_what_the_list_shows_to_its_user(kind, request, tmp_path):
    url = "sqlite:///office.db" if kind == "sqlite" else request.getfixturevalue(kind).create_database()
    in_own_process(lists, tmp_path, url)


def test_a_user_finds_downloads_and_erases_only_their_own_exports(tmp_path):
    in_own_process(pages, tmp_path)


@pytest.mark.parametrize(
    ("html", "text"),
    [
        ("10<br>20<BR/>5000", "10\n20\n5000"),
        ('<img src="yes.svg" alt="Yes">', "Yes"),
        ("<ul>\n<li>a &amp;\n b</li><li><b>c</b>d</li></ul>", "a & b\ncd"),
        ("<style>b {}</style><table><tr><td>1<td>2</table>", "1 2"),
        ("1 &lt; 2", "1 < 2"),
    ],
)
def test_html_becomes_the_text_that_a_person_reads(html, text):
    assert text_of(html) == text


def table_of(page):
    """The headings and cells of a change list's page, read without the code under test."""

    def text(cell):
        cell = re.sub(r'<img [^>]*alt="(\w+)"[^>]*>', r"\1", cell.replace("<br>", "\n"))
        words = unescape(re.sub(r"<[^>]*>", "", cell)).strip()
        return None if words in ("-", "") else words

    rows = re.findall(r"<tr>(.*?)</tr>", page.partition('id="result_list"')[2].partition("</table>")[0], re.DOTALL)
    head, *body = ([cell for _, cell in re.findall(r"<(t[dh])\b[^>]*>(.*?)</\1>", row, re.DOTALL)[1:]] for row in rows)
    return [
        [text(cell.partition('class="text">')[2]) for cell in head],
        *([text(cell) for cell in row] for row in body),
    ]


def act(visitor, page, action="export_csv", selected=None, **options):
    form = {"action": action, "index": 0, "select_across": int(not selected), "_selected_action": selected or [0]}
    return visitor.send(page, form, **options)


def lists(url):
    from tests.replay.office.site import Visitor, current, jobs, open_office, outcome, urlpatterns

    models = open_office(url)
    from django.contrib import admin
    from django.contrib.admin.views.main import ChangeList
    from django.contrib.auth.models import User
    from django.db import connection
    from django.db.backends.signals import connection_created
    from django.db.models import Prefetch, Q, Sum
    from django.db.models.query import ModelIterable
    from django.urls import path
    from django.utils.html import format_html, format_html_join
    from django.utils.safestring import mark_safe

    from exportjobs.contrib.django import export_action

    class Plain(admin.ModelAdmin):
        list_display = ("id", "status", "card")
        list_filter, search_fields = ("status",), ("notes__team", "card")
        actions = (
            export_action(jobs, format="csv"),
            export_action(
                jobs, format="csv", columns=["meta__plan", "customer_id", Column("customer__name", label="N")]
            ),
            export_action(jobs, columns=["id", "hours"]),
        )

        def get_queryset(self, request):
            return super().get_queryset(request).filter(org=request.org)

    class Related(Plain):
        list_display = ("id", "customer", "price")

    class Teams(Plain):
        list_display = ("__str__", "customer", "status", "note_list", "hours", "masked", "icon", lambda order: [1, 2])

        def get_queryset(self, request):
            self.request, team = request, request.session["team"]
            notes = Prefetch("notes", models.Note.objects.filter(team=team).order_by("id"))
            total = Sum("notes__hours", filter=Q(notes__team=team))
            return super().get_queryset(request).prefetch_related(notes).annotate(total=total)

        def note_list(self, order):
            return format_html_join(mark_safe("<br>"), "{}", ([note.hours] for note in order.notes.all()))

        @admin.display(description="Time spent", ordering="total")
        def hours(self, order):
            return order.total

        def masked(self, order):
            admin.site._registry[models.Order].request = None  # as another user's request would, on another thread
            return order.card if current.user.username == self.request.user.username == "boss" else "****"

        def icon(self, order):
            return format_html('<img src="yes.svg" alt="Yes"> {}', "<b>")

    class Scored(ChangeList):
        def get_results(self, request):
            super().get_results(request)
            for order in self.result_list:
                order.score = order.id * 7

    class Scores(Plain):
        list_display = ("id", "status", "customer", "price", "score")

        def get_changelist(self, request):
            return Scored

        def score(self, order):
            return getattr(order, "score", 0)

    class Rush(models.Order):
        class Meta:
            app_label, proxy = "office", True

        def __str__(self):
            return f"Rush {self.pk}"

    class AsSubclasses(ModelIterable):
        def __iter__(self):
            for order in super().__iter__():
                order.__class__ = Rush if order.status == "o" else models.Order
                yield order

    class Subclasses(Plain):
        list_display = ("id", "__str__")

        def get_queryset(self, request):
            queryset = super().get_queryset(request)
            queryset._iterable_class = AsSubclasses  # as django-model-utils' select_subclasses() does
            return queryset

    class Many(Plain):
        def get_queryset(self, request):
            return admin.ModelAdmin.get_queryset(self, request).filter(pk__in=range(1, 15_001))

    admin.site.register(models.Order)
    for kind in (Plain, Related, Teams, Scores, Subclasses, Many):
        site = admin.AdminSite(kind.__name__)
        site.register(models.Order, kind)
        urlpatterns.append(path(f"{kind.__name__}/", site.urls))

    def exported(page, *arguments, visitor=None):
        return read("csv", outcome(act(visitor or ann, page, *arguments)))

    def count_queries(connection, **_):
        connection.execute_wrappers[:] = [lambda execute, sql, *rest: queries.append(sql) or execute(sql, *rest)]

    with isolated(jobs):
        ann, boss = Visitor(), Visitor("boss")
        for name in ("Plain", "Related", "Teams", "Scores", "Subclasses"):
            for query, visitor in [("", ann), ("?o=1", boss), ("?status__exact=o&o=-1", ann), ("?q=0001", boss)]:
                page = f"/{name}/office/order/{query}"
                shown = table_of(visitor.get(page).text)
                assert len(shown) > 1 and exported(page, visitor=visitor) == shown, (page, shown)
        assert exported("/Teams/office/order/")[-1][3:6] == ["10\n20", "30", "****"]

        page = "/Plain/office/order/"
        assert [row[0] for row in exported(page, "export_csv", [2, 4])] == ["ID", "2"]  # Order 4 is another's.
        assert exported(f"{page}?q=nothing") == [["ID", "Status", "Card"]]
        paths = Plain.actions[1].__name__
        assert exported(page, paths, [2]) == [["Meta plan", "Customer", "N"], ["pré", "2", "Zoë"]]
        workbook = outcome(act(ann, "/Teams/office/order/", Plain.actions[2].__name__, [1]))
        assert read("xlsx", workbook) == [["ID", "Time spent"], [1, 30]]
        assert "hours" in outcome(act(ann, page, Plain.actions[2].__name__))  # a column that this list does not have

        insert = "INSERT INTO office_order (org, price, status, card) SELECT 'acme', 1, 'o', '' FROM "
        connection.cursor().execute(insert + ", ".join(f"office_note AS n{n}" for n in range(4)))  # 20,736 rows
        assert len(exported("/Many/office/order/")) == 1 + 15_000
        models.Order.objects.filter(id__gt=1200).delete()
        assert [row[-1] for row in exported("/Scores/office/order/?o=1")[4:]] == [str(n * 7) for n in range(5, 1201)]
        queries = []
        connection_created.connect(count_queries)
        connection.close()
        reply = act(ann, page, selected=[1])  # The click reads none of the database's catalog, however large it is.
        assert queries and all(re.search("office_|auth_user|django_session|^BEGIN", sql) for sql in queries), queries
        assert outcome(reply)
        queries.clear()
        assert len(exported("/Teams/office/order/?o=-1")) == 1200
        assert 0 < len(queries) < 40, queries

        reply = act(ann, page)
        User.objects.update(is_superuser=False)
        assert "no longer have access" in outcome(reply)


def pages():
    from tests.replay.office.site import NAVIGATES, Visitor, application, jobs, open_office, outcome, urlpatterns

    models = open_office()
    from django.contrib import admin
    from django.urls import path
    from django.utils.translation import gettext_lazy
    from werkzeug.test import Client

    from exportjobs.contrib.django import export_action
    from exportjobs.results import links

    for_germans = export_action(jobs, format="csv", options={"locale": "de-DE"}, description=gettext_lazy("German"))
    admin.site.add_action(export_action(jobs, format="csv"))
    admin.site.register(models.Order, list_display=["id", "meta"], actions=[export_action(jobs), for_germans])
    admin.site.register(models.Customer)
    assert "admin.E130" not in [error.id for error in admin.site.check(None)]
    urlpatterns.append(path("admin/", admin.site.urls))

    with isolated(jobs):
        ann, bob, nobody = Visitor(), Visitor("bob"), Client(application)
        assert outcome(act(ann, "/admin/office/customer/")).decode().splitlines()[1] == "Zoë & <Sons>"
        assert b"ID;Meta" in outcome(act(ann, "/admin/office/order/", for_germans.__name__))
        first, second = (act(ann, "/admin/office/order/?o=1", headers=NAVIGATES) for _ in range(2))
        assert first.status_code == 303 and first.location == second.location
        assert re.fullmatch(r'\{"plan": ?"pré"\}', read("csv", outcome(first))[1][1])
        job, *_ = jobs.list()

        page = ann.get(first.location).text
        assert f'<export-button job="{job.id}">' in page and 'href="/admin/office/order/?o=1"' in page
        assert re.search(r'<script type="module" src="[^"]+" nonce="n0nce">', page)
        assert nobody.get(first.location).status_code == 302

        listing = unescape(re.search(r'href="([^"]+)"[^>]*>Your exports', ann.get("/admin/").text)[1])
        assert re.findall(r'job="(\w+)"', ann.get(listing).text) == [each.id for each in jobs.list()]
        assert "You have no exports" in bob.get(listing).text and nobody.get(listing).status_code == 302

        file = f"/exports/console/admin/v1/jobs/{job.id}/file"
        assert [each.get(file).status_code for each in (ann, bob, nobody)] == [200, 404, 401]
        assert ann.get(f"/exports/v1/jobs/{job.id}/file").status_code == 404
        assert bob.get(f"/exports/v1/jobs/{job.id}/file", headers={"X-Team": job.owner}).status_code == 403
        assert ann.post("/exports/console/admin/v1/exports", json={}).status_code in (403, 404)

        expired = links.path(jobs.store, job.id, job.file.name, -100_000)
        assert ann.get(f"/exports/console/admin{expired}").status_code == 200
        for root, visitor in [
            ("/exports/console/admin", nobody),
            ("/exports/console/admin", bob),
            ("/exports", nobody),
        ]:
            assert "This link has expired" in visitor.get(root + expired, headers=NAVIGATES).text

        assert (bob.delete(file).status_code, ann.delete(file).status_code) == (404, 204)
        assert "no longer available" in ann.get(file, headers=NAVIGATES).text
