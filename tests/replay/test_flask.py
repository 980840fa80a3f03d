"""`background` and `export` in a Flask app."""

import io
from types import SimpleNamespace

import pytest
import sqlalchemy
from flask import Flask, abort, g, request, send_file, session
from flask_wtf.csrf import CSRFProtect, generate_csrf
from sqlalchemy.orm import Session
from werkzeug.exceptions import NotFound
from werkzeug.middleware.dispatcher import DispatcherMiddleware

from exportjobs import ConfigError, Manager
from exportjobs.contrib.flask import background, blueprint, export
from exportjobs.testing import isolated
from tests.support.readers import read


@pytest.fixture
def site():
    app, jobs = Flask("host"), Manager(min_free_mb=0)
    app.secret_key, app.testing = "for tests", True
    site = SimpleNamespace(app=app, jobs=jobs, browser=app.test_client(), banned=set())
    app.register_blueprint(blueprint(jobs, owner=lambda: session.get("user")), url_prefix="/exports")

    @app.before_request
    def choose_org():
        request.form.get("org")
        g.org = session.get("org")
        if session.get("user") in site.banned:
            abort(403)

    @app.get("/switch/<org>")
    def switch(org):
        session.update(user="ann", org=org)
        return generate_csrf()

    @app.route("/statement/<int:year>", methods=["GET", "POST"])
    @background(jobs, when=lambda request: "form" not in request.args)
    def statement(year):
        session["org"] = "changed by the job"
        text = f"{g.org} {year} {request.form.getlist('a')} {request.get_json(silent=True)} {request.script_root}"
        return send_file(io.BytesIO(text.encode()), download_name="statement.txt", as_attachment=True)

    def finish(reply):
        assert reply.status_code == 202, reply.text
        [job] = queue.drain()
        if job.error:
            return job.error
        with jobs.open(job.id) as file:
            return job.file.name, file.read()

    site.finish = finish
    with isolated(jobs) as queue:
        yield site


def test_the_job_sees_the_session_of_the_click_and_never_changes_it(site):
    site.browser.get("/switch/acme")
    reply = site.browser.get("/statement/2026")
    site.browser.get("/switch/globex")
    assert site.finish(reply) == ("statement.txt", b"acme 2026 [] None ")
    assert site.browser.get("/statement/1?form").data.startswith(b"globex 1")


def test_a_user_who_lost_the_right_gets_no_file(site):
    site.browser.get("/switch/acme")
    reply = site.browser.get("/statement/2026")
    site.banned.add("ann")
    assert "no longer have access" in site.finish(reply)


def test_a_post_passes_the_csrf_check_again_whatever_has_read_its_body(site):
    CSRFProtect(site.app)
    token = site.browser.get("/switch/acme").text
    for kind in ("application/x-www-form-urlencoded", "multipart/form-data"):
        reply = site.browser.post("/statement/1", data={"a": ["é", "&"], "csrf_token": token}, content_type=kind)
        assert site.finish(reply)[1].decode() == "acme 1 ['é', '&'] None "
    reply = site.browser.post("/statement/1", json={"b": 1}, headers={"X-CSRFToken": token})
    assert site.finish(reply)[1] == b"acme 1 [] {'b': 1} "


@pytest.mark.parametrize("taken_by", ["the server", "a wrapper"])
def test_it_works_under_a_prefix(site, taken_by):
    prefix, place = "", {"base_url": "http://localhost/shop"}
    if taken_by == "a wrapper":
        site.app.wsgi_app = DispatcherMiddleware(NotFound(), {"/shop": site.app.wsgi_app})
        prefix, place = "/shop", {}
    site.browser.get(f"{prefix}/switch/acme", **place)
    reply = site.browser.get(f"{prefix}/statement/1", **place)
    assert reply.location.startswith("/shop/exports/v1/jobs/")
    assert site.finish(reply)[1] == b"acme 1 [] None /shop"


def test_export_writes_rows_or_a_select_inside_the_request(site):
    @site.app.get("/rows")
    def orders():
        rows = ({"org": g.org, "n": number} for number in range(2))
        return export(site.jobs, request, rows, format=request.args.get("format"), filename=request.args.get("name"))

    @site.app.get("/select")
    def selected():
        with Session(sqlalchemy.create_engine("sqlite://")) as database:
            query = sqlalchemy.select(sqlalchemy.literal(g.org).label("org"))
            return export(site.jobs, request, query, session=database, format="jsonl")

    site.browser.get("/switch/acme")
    assert site.finish(site.browser.get("/rows")) == ("orders.csv", b"org,n\nacme,0\nacme,1\n")
    name, file = site.finish(site.browser.get("/rows?name={a}.xlsx"))
    assert (name, read("xlsx", file)) == ("{a}.xlsx", [["org", "n"], ["acme", 0], ["acme", 1]])
    assert site.browser.get("/rows?format=doc").json["field"] == "format"
    assert site.finish(site.browser.get("/select")) == ("selected.jsonl", b'{"org":"acme"}\n')


def test_a_mistake_names_its_cure(site):
    with pytest.raises(ConfigError, match=r"@background\(jobs\)"):
        background(lambda: None)
    site.app.get("/elsewhere")(background(site.jobs, mount="other")(lambda: ""))
    with pytest.raises(ConfigError, match="register_blueprint"):
        site.browser.get("/elsewhere")
