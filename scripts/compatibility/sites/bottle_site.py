"""A Bottle app under `Background`, whose callers have a cookie or a token."""

import bottle

from exportjobs import Background, Manager

old_app = bottle.Bottle()


def user_of(request):
    return request.cookies.get("user") or request.headers.get("Authorization", "").removeprefix("Bearer ") or None


@old_app.get("/")
def index():
    bottle.response.set_cookie("user", "ann")
    return '<form method="post" action="/report.csv"><input name="month" value="août"><button>Report</button></form>'


@old_app.route("/report.csv", ["GET", "POST"])
def report():
    bottle.response.content_type = "text/csv; charset=utf-8"
    yield f"{user_of(bottle.request)},{bottle.request.params.month}\n"
    yield from (f"{number}\n" for number in range(1000))


application = Background(
    old_app,
    Manager(min_free_mb=0),
    auth=user_of,
    when=lambda request: request.path.endswith(".csv"),
    secret="for tests",
)
