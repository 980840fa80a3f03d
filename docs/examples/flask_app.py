"""A Flask shop with a session login, whose tenants each export their own orders.

    export SECRET_KEY=$(openssl rand -hex 32)
    flask --app flask_app seed
    gunicorn --threads 8 flask_app:app

Open http://127.0.0.1:8000 and sign in as acme or globex. Each one's password is its name.
"""

import csv
import io
import os
import sqlite3
from contextlib import closing

from flask import Flask, abort, redirect, render_template_string, request, session, url_for
from flask_wtf import CSRFProtect
from werkzeug.security import check_password_hash, generate_password_hash

from exportjobs import Manager, SqlDataset
from exportjobs.contrib.flask import background, blueprint

app = Flask(__name__)
app.secret_key = os.environ["SECRET_KEY"]
CSRFProtect(app)

# The export service is these lines.
jobs = Manager()
jobs.register(
    SqlDataset(
        "orders",
        source="sqlite:///shop.db",
        query="select id, item, quantity from orders where tenant = :owner",
        order_by="id",
    )
)
app.register_blueprint(blueprint(jobs, owner=lambda: session.get("tenant")), url_prefix="/exports")

FORM = """<form method="post"><input type="hidden" name="csrf_token" value="{{ csrf_token() }}">
<input name="username" placeholder="Name"> <input name="password" type="password"> <button>Sign in</button></form>"""

# And this is the button.
PAGE = """<!doctype html><title>Orders</title><h1>Orders of {{ session.tenant }}</h1>
<p><a href="/statement.csv">Statement</a>
<script type="module" src="/exports/console/button.js"></script>
<export-button dataset="orders" format="xlsx">Export orders</export-button>
<p><a href="{{ url_for('exportjobs.console') }}">More options, and earlier exports</a>"""


@app.get("/")
def orders():
    return render_template_string(PAGE) if "tenant" in session else redirect(url_for("login"))


# A slow view of the shop's own needs only this decorator.
@app.get("/statement.csv")
@background(jobs)
def statement():
    text = io.StringIO()
    with closing(sqlite3.connect("shop.db")) as db:
        query = "select item, quantity from orders where tenant = ? order by id"
        csv.writer(text).writerows(db.execute(query, [session["tenant"]]))
    return text.getvalue(), {"Content-Type": "text/csv"}


@app.route("/login", methods=["GET", "POST"])
def login():
    if request.method == "GET":
        return render_template_string(FORM)
    with closing(sqlite3.connect("shop.db")) as db:
        found = db.execute("select password from tenants where name = ?", [request.form["username"]]).fetchone()
    if not (found and check_password_hash(found[0], request.form["password"])):
        abort(403)
    session["tenant"] = request.form["username"]
    return redirect(url_for("orders"))


@app.cli.command()
def seed():
    """Make the shop's database."""
    with closing(sqlite3.connect("shop.db")) as db, db:
        db.execute("create table tenants (name text primary key, password text)")
        db.execute("create table orders (id integer primary key, tenant text, item text, quantity integer)")
        for name, item in [("acme", "anvil"), ("globex", "globe")]:
            db.execute("insert into tenants values (?, ?)", [name, generate_password_hash(name)])
            db.executemany("insert into orders values (null, ?, ?, ?)", [(name, item, n) for n in (1, 2, 3)])
