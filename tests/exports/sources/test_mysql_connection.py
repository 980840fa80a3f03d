"""Connecting to MySQL and MariaDB: the URL, TLS, logins, and a server that is away or stalled."""

import shutil
import threading

import pymysql
import pytest
import trustme

from exportjobs import ConfigError, JobError, SqlDataset, testing
from exportjobs.errors import Outage
from exportjobs.exports.sources.mysql.connect import SslMode, parse_url
from tests.support.databases import Database, first_column
from tests.support.mariadb import MYSQLD, MariaDB, only_mariadb
from tests.support.processes import eventually, server_folder
from tests.support.relay import Relay

CIPHER = "show session status like 'Ssl_cipher'"


@pytest.fixture(scope="module")
def db():
    """On a server whose certificate names 127.0.0.1, and not `localhost`."""
    folder, authority = server_folder("tls"), trustme.CA()
    certificate = authority.issue_cert("127.0.0.1")
    for name, pem in {
        "ca": authority.cert_pem,
        "other": trustme.CA().cert_pem,
        "both": certificate.private_key_and_cert_chain_pem,
    }.items():
        pem.write_to_path(folder / name)
    options = [f"--ssl-ca={folder}/ca", f"--ssl-cert={folder}/both", f"--ssl-key={folder}/both"]
    with MariaDB(*options) as server, Database("mariadb", server, None) as db:
        db.certificates = folder
        yield db
    shutil.rmtree(folder)


def one(url):
    return SqlDataset("one", source=url, query="select 1")


def is_encrypted(url):
    session = one(url).source.connect()
    try:
        return bool(session._run(CIPHER)[0]["Value"])
    finally:
        session.close()


@pytest.mark.parametrize("url", ["mysql://u:hunter/2@db/shop", "mysql://u:hunter#2@db/shop", "mysql://u:1?hunter@db"])
def test_a_malformed_url_is_refused_without_its_password(url):
    with pytest.raises(ConfigError, match="percent-encode") as error:
        parse_url(url)
    assert "hunter" not in str(error.value)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("ssl_ca=missing.pem", "ssl_ca in a MySQL URL names no file"),
        ("ssl-cas=ca.pem", "'ssl-cas'; did you mean 'ssl_ca'"),
        ("ssl-mode=require", "did you mean 'REQUIRED'"),
        ("ssl-mode=REQUIRED&ssl_disabled=true", "either ssl-mode or ssl_disabled"),
        ("ssl_disabled=perhaps", "must be true or false"),
    ],
)
def test_a_bad_option_is_named(options, message):
    with pytest.raises(ConfigError, match=message):
        parse_url(f"mysql://db/shop?{options}")


@pytest.mark.parametrize(
    ("options", "mode"),
    [
        ("", SslMode.PREFERRED),
        ("ssl_disabled=1&ssl_ca={}", SslMode.DISABLED),
        ("ssl_ca={}", SslMode.VERIFY_IDENTITY),
        ("ssl_verify_cert=true", SslMode.VERIFY_IDENTITY),
        ("ssl-ca={}&ssl_verify_identity=false", SslMode.VERIFY_CA),
        ("ssl_ca={}&ssl_verify_cert=false", SslMode.REQUIRED),
        ("sslmode=verify_ca", SslMode.VERIFY_CA),
    ],
)
def test_the_options_choose_what_is_checked(options, mode):
    assert parse_url(f"mysql://db/shop?{options.format(__file__)}").ssl_mode is mode


def test_tls_is_used_unless_it_is_turned_off(db):
    options = ["", "ssl-mode=REQUIRED", "ssl-mode=DISABLED", "ssl_disabled=true"]
    assert [is_encrypted(f"{db.url}?{each}") for each in options] == [True, True, False, False]


@pytest.mark.parametrize("options", ["ssl_verify_identity=true", "ssl-mode=VERIFY_IDENTITY", "ssl_ca={}/ca"])
def test_a_trusted_certificate_for_another_host_is_refused(db, monkeypatch, options):
    monkeypatch.setenv("SSL_CERT_FILE", str(db.certificates / "ca"))
    url = f"{db.url}?{options.format(db.certificates)}"
    assert first_column(one(url)) == [1]
    with pytest.raises(ConfigError, match="certificate was refused: Hostname mismatch"):
        one(url.replace("127.0.0.1", "localhost")).check()


def test_a_certificate_from_another_authority_fails_the_job_at_once(db):
    url = f"{db.url.replace('127.0.0.1', 'localhost')}?ssl-mode=VERIFY_CA&ssl-ca={db.certificates}"
    assert is_encrypted(f"{url}/ca")
    with pytest.raises(JobError, match="refused the connection"):
        testing.run(one(f"{url}/other"))


def test_a_client_certificate_is_presented(db):
    name, url = db.create_user(f"SELECT ON {db.name}.*")
    db.execute(f"alter user {name} require x509")
    assert first_column(one(f"{url}?ssl_cert={db.certificates}/both&ssl_key={db.certificates}/both")) == [1]
    with pytest.raises(JobError, match="refused the connection"):
        testing.run(one(url))


@only_mariadb  # MySQL makes a certificate of its own.
def test_no_login_is_sent_if_tls_is_required_and_not_offered(mariadb):
    assert not is_encrypted(mariadb.url())
    with pytest.raises(ConfigError, match="requires TLS, and the server does not offer it"):
        one(f"{mariadb.url()}?ssl-mode=REQUIRED").check()


@pytest.mark.parametrize("options", ["", "ssl_disabled=true", "unix_socket={}", "unix_socket={}&ssl_disabled=true"])
def test_a_first_login_with_a_password_works_on_every_transport(db, options):
    """MySQL's default method sends a first password through TLS, through RSA, or plainly on a Unix socket."""
    name, url = db.create_user(f"SELECT ON {db.name}.*")
    db.execute(f"alter user {name} identified by 'secret'")
    url = f"{url.replace('@', ':secret@')}?{options.format(db.server.folder / 'socket')}"
    assert first_column(one(url)) == [1]


def test_the_one_private_name_that_we_use_is_still_in_pymysql():
    assert pymysql.connections.Connection._secure is False


def test_a_pymysql_that_speaks_another_protocol_gives_a_clear_error(db, monkeypatch):
    monkeypatch.setattr(pymysql.constants.CLIENT, "CAPABILITIES", pymysql.constants.CLIENT.CAPABILITIES | 1 << 24)
    with pytest.raises(ConfigError, match="this PyMySQL asks for a protocol"):
        one(db.url).check()


def test_a_wrong_password_or_database_fails_at_once(db):
    for url in (db.url.replace("@", ":wrong@"), db.url + "_missing"):
        with pytest.raises(JobError, match="refused the connection"):
            testing.run(one(url))


def test_a_server_with_no_connection_to_spare_is_waited_for(db):
    name, url = db.create_user(f"SELECT ON {db.name}.*")
    db.execute(f"alter user {name} with max_user_connections 1")
    session = one(url).source.connect()
    with pytest.raises(Outage):
        testing.run(one(url))
    session.close()


def test_a_statement_past_the_servers_time_limit_names_it(db):
    slow = "count(*) from information_schema.columns a, information_schema.columns b, information_schema.columns c"
    limit = "max_execution_time" if MYSQLD else "max_statement_time"
    db.execute(f"set global {limit} = {300 if MYSQLD else 0.3}")
    try:
        with pytest.raises(JobError, match=limit):
            testing.run(SqlDataset("slow", source=db.url, query=f"select {slow}"))
    finally:
        db.execute(f"set global {limit} = 0")


@pytest.mark.parametrize("store_url", ["sqlite"], indirect=True)
def test_cancel_frees_a_job_whose_source_has_stalled(db, jobs):
    with Relay(db.server.port) as relay:
        url = db.url.replace(f":{db.server.port}/", f":{relay.port}/")
        job = jobs.submit(jobs.register(SqlDataset("stalled", source=url, query="select sleep(600)")))
        eventually(lambda: any("*/ select sleep" in statement for _, statement in db.other_sessions()))
        relay.flowing.clear()
        jobs.cancel(job.id)
        assert jobs.wait(job.id, timeout=30).status == "canceled"
        eventually(lambda: not any(thread.name == "exportjobs-fetch" for thread in threading.enumerate()))
        assert len(relay._sockets) <= 2  # the export's connection, and one to kill its statement
        relay.flowing.set()
        eventually(lambda: not db.other_sessions())
