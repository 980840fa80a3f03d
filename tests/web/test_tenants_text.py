"""Whatever a caller writes stays text or gets a 4xx: never a 500, another row or another header."""

import json
from urllib.parse import quote, unquote

import pytest
from werkzeug.test import Client

from exportjobs import SqlDataset, create_app
from tests.support.tenants import Tenants

STORABLE = [
    *("'", '"', "`", "' OR ''='", '" OR ""="', "'; DROP TABLE orders; --", "\\' OR 1=1 --", "*", "%", "%s", "?", "$1"),
    *(":owner", "{0}", "a\r\nSet-Cookie: a=b", "../../x", "..\\x", "/", "..", "ACME", "acme ", "你好", "\u202e"),
]
UNSTORABLE = ["acme\0", "\ud800", "a\udfffb"]

every_text = pytest.mark.parametrize("text", STORABLE + UNSTORABLE, ids=ascii)


@pytest.fixture(scope="module", params=["sqlite", "postgres"])
def service(request, tmp_path_factory):
    store = {"store": request.getfixturevalue("postgres").create_database()} if request.param == "postgres" else {}
    with Tenants(tmp_path_factory.mktemp("text"), [*STORABLE, "acme"], **store) as service:
        query = "select id, note from orders where note = :note"
        service.jobs.register(SqlDataset("by_note", source=service.source, query=query, params={"note": str}))
        service.acme = service.as_("acme")
        yield service


def post(service, path, body):
    return service.acme("POST", path, data=json.dumps(body))


def exported(service, caller, reply):
    lines = caller("GET", service.finish(caller, reply)["result"]).data.splitlines()
    return [json.loads(line) for line in lines]


@every_text
def test_in_a_param_or_a_filter_it_matches_only_itself(service, text):
    asked = {"format": "jsonl", "dataset": "by_note", "params": {"note": text}}
    replies = [
        post(service, "/v1/exports", asked | {"where": {"note": {"in": [text]}}}),
        post(service, "/v1/exports", {"format": "jsonl", "dataset": "orders", "where": {"note": {"eq": text}}}),
        post(service, "/v1/jobs", {"task": "echo", "params": {"text": text}}),
    ]
    if text in UNSTORABLE:
        assert {reply.status_code for reply in replies} == {422}
        return
    assert exported(service, service.acme, replies[0]) == [{"id": STORABLE.index(text), "note": text}]
    assert exported(service, service.acme, replies[1]) == []
    assert service.finish(service.acme, replies[2])["value"] == text


@every_text
def test_where_a_name_belongs_it_is_refused(service, text):
    exports = [
        *({field: text} for field in ("dataset", "format", "compression", "rows", "params", "where", "webhook_url")),
        {text: 1},
        {"columns": [text]},
        {"params": {text: 1}},
        {"where": {text: {"eq": 1}}},
        {"where": {"id": {text: 1}}},
        {"where": {"id": {"eq": text}}},
        {"options": {text: 1}},
        {"options": {"timezone": text}},
    ]
    jobs = [{"task": text}, {"task": "echo", text: 1}, {"task": "echo", "params": {text: 1}}, {text: text}]
    for path, body in [("/v1/exports", {"dataset": "orders"} | each) for each in exports] + [
        ("/v1/jobs", each) for each in jobs
    ]:
        reply = post(service, path, body)
        assert (reply.status_code, reply.mimetype) == (422, "application/problem+json"), body


@every_text
def test_as_an_owner_it_gets_only_its_own_row_and_jobs(service, text):
    client = Client(create_app(service.jobs, auth=lambda request: text))
    reply = client.post("/v1/exports", json={"dataset": "orders", "format": "jsonl"})
    if text in UNSTORABLE:
        assert 400 <= reply.status_code < 500
        return
    owner = service.as_(text)
    assert exported(service, owner, reply) == [{"id": STORABLE.index(text), "note": text}]
    assert [job["owner"] for job in owner("GET", "/v1/jobs").json["jobs"]] == [text]
    assert owner("GET", "/v1/webhook-secret").json["secret"] != service.jobs.webhook_secret("acme")


@every_text
def test_in_a_header_a_path_or_a_query_it_makes_no_error(service, text):
    raw, admin = text.encode(errors="surrogatepass"), service.as_("root", admin=True)
    job = service.run(service.acme, "write")

    def with_header(name, method, path, **options):
        return service.acme(method, path, environ_overrides={f"HTTP_{name}": raw.decode("latin-1")}, **options)

    first, again = (with_header("IDEMPOTENCY_KEY", "POST", "/v1/jobs", json={"task": "echo"}) for _ in range(2))
    assert (first.status_code, again.status_code) == ((422, 422) if "\0" in text else (202, 200))
    for name in ("PREFER", "RANGE", "IF_RANGE", "IF_MATCH", "IF_NONE_MATCH", "HOST", "CONTENT_LENGTH", "LAST_EVENT_ID"):
        assert with_header(name, "GET", job["result"]).status_code in (200, 304, 412)
    assert service.with_key(quote(raw))("GET", "/v1/jobs").status_code == 401
    for path in ("/v1/jobs/{}", "/v1/jobs/{}/file", "/console/{}", "/v1/jobs?status={}", "/v1/jobs?cursor={}"):
        assert admin("GET", path.format(quote(raw, safe="") + "x")).status_code in (404, 422)
    for name in ("owner", "limit"):
        assert admin("GET", f"/v1/jobs?{name}={quote(raw)}").status_code in (200, 422)


@every_text
def test_as_a_file_name_it_is_one_name_in_one_header(service, text):
    def named(ctx):
        with ctx.output(text) as file:
            file.write(b"hello")

    job = service.run(service.acme, service.jobs.task(named, name=f"named {text!a}", http=True).name)
    reply = service.acme("GET", job["result"])
    header = reply.headers["Content-Disposition"]
    assert (reply.data, header.isascii(), header.isprintable(), header.count('"')) == (b"hello", True, True, 2)
    assert not set("/\\\r\n\0") & set(job["file"]["name"] + unquote(header)) and job["file"]["name"].strip(".")
    assert all("job_" in path.name for path in service.jobs.files.results.path.glob("[!.]*"))
