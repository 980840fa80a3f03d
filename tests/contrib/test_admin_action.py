"""`export_action`, through the admin's own views."""

from urllib.parse import urlsplit

import pytest

from exportjobs import Column, Manager
from tests.contrib.shop.site import open_shop
from tests.support.django import in_own_process
from tests.support.readers import read

urlpatterns = []


@pytest.mark.parametrize("kind", ["sqlite", "postgres", "mariadb"])
def test_the_action_exports_just_what_its_user_can_see(kind, request, tmp_path):
    url = "sqlite:///shop.db" if kind == "sqlite" else request.getfixturevalue(kind).create_database()
    in_own_process(actions, tmp_path, url)


@pytest.mark.parametrize("kind", ["postgres", "mariadb"])
def test_the_action_exports_what_the_requests_database_session_can_see(kind, request, tmp_path):
    server = request.getfixturevalue(kind)
    in_own_process(sessions, tmp_path, server.create_database(), server.create_database().rpartition("/")[2])


def only_customer(respond):
    """A middleware whose work no worker can repeat."""

    def middleware(request):
        request.customer = request.headers.get("X-Customer")
        return respond(request)

    return middleware


def open_admin(url):
    parts = ("sessions.middleware.Session", "auth.middleware.Authentication", "messages.middleware.Message")
    processors = ["django.template.context_processors.request", "django.contrib.auth.context_processors.auth"]
    templates = {"BACKEND": "django.template.backends.django.DjangoTemplates", "APP_DIRS": True}
    models = open_shop(
        url,
        rows=20,
        apps=[f"django.contrib.{app}" for app in ("contenttypes", "auth", "admin")],
        MIDDLEWARE=[*(f"django.contrib.{part}Middleware" for part in parts), f"{__name__}.only_customer"],
        TEMPLATES=[templates | {"OPTIONS": {"context_processors": processors}}],
        SESSION_ENGINE="django.contrib.sessions.backends.signed_cookies",
        STATIC_URL="/static/",
        ROOT_URLCONF=__name__,
    )
    from django.contrib.auth.models import Group, Permission, User
    from django.contrib.contenttypes.models import ContentType
    from django.db import connection

    with connection.schema_editor() as editor:
        for model in (ContentType, Permission, Group, User):
            editor.create_model(model)
    return models


def actions(url):
    models = open_admin(url)
    from django.contrib import admin
    from django.contrib.auth.models import User
    from django.db import connection
    from django.db.models import Count
    from django.test import Client
    from django.urls import path
    from django.utils.html import format_html

    from exportjobs.contrib.django import export_action, urls

    jobs = Manager(workers=1)

    @admin.register(models.Thing)
    class ThingAdmin(admin.ModelAdmin):
        list_display = ("id", "status", "secret")
        list_filter = ("flag",)
        list_select_related = ("customer",)
        search_fields = ("code", "tags__name")
        actions = (
            export_action(jobs, format="csv"),
            export_action(jobs, format="csv", columns=["customer", "customer_id", Column("customer__tier", label="T")]),
            export_action(jobs, format="jsonl", permissions=["delete"]),
            export_action(jobs, format="csv", columns=["customer__name"]),
        )

        @admin.display(description="Initial")
        def customer__name(self, thing):
            return f"{thing.customer.name[0]}."

        def get_queryset(self, request):
            return super().get_queryset(request).filter(customer__name=request.customer).exclude(raw=b"\xfe")

        def has_delete_permission(self, request, obj=None):
            return False

    @admin.register(models.Customer)
    class CustomerAdmin(admin.ModelAdmin):
        list_display = ("__str__", "tier", "things", lambda customer: customer.id * 2)
        actions = (export_action(jobs, format="csv"),)

        def get_queryset(self, request):
            counted = super().get_queryset(request).annotate(count=Count("thing"))
            return (
                counted.filter(name=getattr(request, "customer", "nobody") or "")
                if "id__gt" in request.GET
                else counted
            )

        @admin.display(description="Owns", ordering="count")
        def things(self, customer):
            return format_html("<b>{}</b> &amp; more", customer.count)

    mount = urls(jobs, owner=lambda request: request.headers.get("X-Team", "the team"))
    urlpatterns.extend([path("admin/", admin.site.urls), path("x/", mount)])
    staff, colleague = (Client(HTTP_X_CUSTOMER="Bob") for _ in range(2))
    for number, client in enumerate([staff, colleague]):
        client.force_login(User.objects.create(username=f"user{number}", is_staff=True, is_superuser=True))

    def act(page, action="export_csv", selected=None):
        form = {"action": action, "index": 0, "select_across": int(not selected), "_selected_action": selected or [0]}
        place = staff.post(f"/admin/shop/{page}", form).headers["Location"]
        if place.startswith("/admin/"):
            return None
        job = jobs.wait(urlsplit(place).path.rpartition("/")[2])
        assert f'<export-button job="{job.id}">' in staff.get(place).content.decode()
        assert Client().get(place).status_code == 302
        link = f"/x/console/admin/v1/jobs/{job.id}/file"
        assert colleague.get(link).status_code == staff.get(f"/x/v1/jobs/{job.id}/file").status_code == 404
        assert Client().get(link).status_code == 401
        assert colleague.get(f"/x/v1/jobs/{job.id}/file", HTTP_X_TEAM=job.owner).status_code == 403
        return job.error or read("csv", staff.get(link).getvalue())

    def shown(things):
        rows = [[str(thing.id), thing.get_status_display(), thing.secret] for thing in things]
        assert rows
        return [["ID", "Status", "Secret"], *rows]

    bobs = models.Thing.objects.filter(customer__name="Bob").order_by("-id")
    with jobs:
        assert act("thing/") == shown(bobs)
        assert act("thing/?o=1") == shown(bobs.order_by("id"))
        assert act("thing/?flag__isnull=False&q=b") == shown(bobs.filter(flag__isnull=False, tags__name="b"))
        hidden = models.Thing.objects.exclude(customer__name="Bob").first()
        assert act("thing/", selected=[bobs[0].id, hidden.id]) == shown(bobs[:1])
        assert act("thing/?q=nothing") == [["ID", "Status", "Secret"]]
        assert act("thing/", "export_jsonl") is None  # which the user has no permission for
        related = [["Dear Bob", str(thing.customer_id), thing.customer.get_tier_display()] for thing in bobs]
        assert act("thing/", "export_csv_customer_customer_id_customer__tier") == [
            ["Customer", "Customer", "T"],
            *([str(cell) for cell in row] for row in related),
        ]
        # A method with the name of a path hides that field in the list, and so in the file.
        assert act("thing/", "export_csv_customer__name") == [["Initial"], *[["B."]] * len(bobs)]

        customers = models.Customer.objects.annotate(count=Count("thing")).order_by("count", "-id")
        assert act("customer/?o=3") == [
            ["Customer", "Tier", "Owns", "--"],
            *(
                [str(each), each.tier and str(each.get_tier_display()), f"{each.count} & more", str(each.id * 2)]
                for each in customers
            ),
        ]
        assert "depends on more of the request" in act("customer/?id__gt=0")

        copies = "INSERT INTO shop_thing (customer_id) SELECT 2 FROM shop_thing a, shop_thing b, shop_thing c, shop_tag"
        connection.cursor().execute(f"{copies} LIMIT 10001")
        assert len(act("thing/")) == bobs.all().count() + 1 > 10_001

        # No caller can start the task, and the store's own rows cannot make it run SQL.
        assert staff.post("/x/v1/jobs", {"task": "django-admin-export"}, "application/json").status_code == 422
        assert staff.post("/x/console/admin/v1/exports", {}, "application/json").status_code == 404
        unsigned = jobs.submit("django-admin-export", context={"django-admin-export": "e30:0:0"})
        assert "not signed" in jobs.wait(unsigned.id).error


def sessions(url, other):
    models = open_admin(url)
    from django.contrib import admin
    from django.contrib.auth.models import User
    from django.db import connection, transaction
    from django.test import Client
    from django.urls import path

    from exportjobs.contrib.django import export_action, urls

    jobs = Manager(workers=1)
    actions = [export_action(jobs, format="csv", columns=[column]) for column in ("name", "__str__")]
    admin.site.register(models.Customer, actions=actions, ordering=["id"])
    urlpatterns.extend([path("admin/", admin.site.urls), path("x/", urls(jobs, owner=lambda request: "team"))])
    staff = Client()
    staff.force_login(User.objects.create(username="user", is_staff=True, is_superuser=True))

    def run(*statements):
        for statement in statements:
            connection.cursor().execute(statement)

    def exported(*statements, column="name"):
        """The statements stand for a middleware's."""
        form = {"action": f"export_csv_{column}", "index": 0, "select_across": 1, "_selected_action": [0]}
        with transaction.atomic():
            run(*statements)
            place = staff.post("/admin/shop/customer/", form).headers["Location"]
        job = jobs.wait(urlsplit(place).path.rpartition("/")[2])
        if job.error:
            return job.error
        with jobs.open(job.id) as file:
            return [name for (name,) in read("csv", file.read())[1:]]

    with jobs:
        if connection.vendor == "mysql":
            run(*(f"CREATE TABLE {other}.{table} SELECT * FROM {table}" for table in ("auth_user", "shop_customer")))
            assert "another database" in exported(f"USE {other}")
            return
        run(
            f"CREATE ROLE clerk_{other}; GRANT SELECT ON ALL TABLES IN SCHEMA public TO clerk_{other}",
            "CREATE FUNCTION tier() RETURNS text LANGUAGE sql AS $$ SELECT current_setting('app.tier', true) $$",
            "ALTER TABLE shop_customer ENABLE ROW LEVEL SECURITY",
            "CREATE POLICY p ON shop_customer USING (name = current_setting('app.name', true) OR tier::text = tier())",
            "CREATE SCHEMA acme; CREATE TABLE acme.shop_customer AS SELECT 1 AS id, 'Zoe' AS name, 1 AS tier",
        )
        clerk = f"SET LOCAL ROLE clerk_{other}"
        assert exported(clerk, "SET LOCAL app.name = 'Bob'") == ["Bob", "Bob"]
        assert exported(clerk, "SET LOCAL app.tier = 1", column="__str__") == ["Dear Ann"]
        assert exported(f"SET LOCAL SESSION AUTHORIZATION clerk_{other}") == []
        assert exported("SET LOCAL search_path = acme, public") == ["Zoe"]
        assert exported() == ["Ann", "Bob", "Bob", "Cy"]
