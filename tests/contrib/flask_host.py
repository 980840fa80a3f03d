"""An awkward Flask host: its hook reads each body first, and it has pages under the mount's prefix."""

from flask import Flask, abort, current_app, g, request
from flask_wtf import CSRFProtect

from exportjobs import Manager, RowsDataset
from exportjobs.contrib.flask import blueprint
from tests.support import tasks

app, jobs = Flask("host"), tasks.register(Manager())
app.secret_key = "for tests"
jobs.register(RowsDataset("rows", rows=lambda ctx: ({"app": current_app.name} for _ in range(30_000))))
app.register_blueprint(blueprint(jobs, owner=lambda: g.user or abort(403)), url_prefix="/é/<team>")
CSRFProtect(app)


@app.before_request
def log_in():
    g.user = request.headers.get("X-User") or request.headers.get("Authorization")
    if request.headers.get("X-Peek"):
        request.form.get("user")
        request.get_data()


@app.get("/é/a/own")
def own():
    return jobs.submit("echo", owner=g.user).id


@jobs.task(http=True)
def leave_state(ctx):
    found, g.left = g.get("left"), ctx.owner
    return found
