"""A project as `django-admin startproject` makes it, with no shim: its worker, its commands and `runserver`."""

import shutil
import subprocess
import sys

import flask
import pytest

from exportjobs import Manager
from exportjobs.contrib.flask import blueprint
from tests.support import pages
from tests.support.processes import Process, eventually
from tests.support.service import EXPORTJOBS, Service, environment

EXPORTS = """
from django.contrib.auth.models import User
from exportjobs import Manager

jobs = Manager()

@jobs.task
def count(ctx):
    return User._meta.db_table
"""
URLS = """
from exportjobs.contrib.django import urls
from shop.exports import jobs

urlpatterns.append(path("exports/", urls(jobs, owner=lambda request: "acme")))
"""
SUBMIT = "from shop.exports import jobs; jobs.submit('count')"


def python(*arguments, cwd):
    return subprocess.run([sys.executable, *arguments], cwd=cwd, env=environment(), capture_output=True, text=True)


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("template")
    python("-m", "django", "startproject", "shop", ".", cwd=folder).check_returncode()
    (folder / "shop/exports.py").write_text(EXPORTS)
    with (folder / "shop/urls.py").open("a") as file:
        file.write(URLS)
    return folder


@pytest.fixture
def project(template, tmp_path):
    return shutil.copytree(template, tmp_path / "project")


def store_in(folder):
    return Manager(store=f"sqlite:///{folder}/exportjobs-data/jobs.db", results=folder / "exportjobs-data/results")


def test_a_job_from_a_command_in_another_folder_is_run_by_the_worker(project, tmp_path):
    done = python(project / "manage.py", "shell", "-c", SUBMIT, cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert not (tmp_path / "exportjobs-data").exists()
    command = [*EXPORTJOBS, "worker", "--app", "shop.exports:jobs"]
    with Process(command, tmp_path / "log", cwd=project, env=environment()) as worker:
        jobs = store_in(project)
        worker.until(lambda: jobs.list(status="succeeded"))
        assert [job.value for job in jobs.list()] == ["auth_user"]


@pytest.mark.parametrize("options", [[], ["--noreload"]])
def test_runserver_resumes_a_stored_job_with_no_request(project, options):
    jobs = store_in(project)
    jobs.submit(jobs.task(lambda ctx: None, name="count"))
    with Service([sys.executable, "manage.py", "runserver", *options, "127.0.0.1:{port}"], project):
        eventually(lambda: jobs.list(status="succeeded"))


SCRIPT = """
import flask
from exportjobs import Manager

app, jobs = flask.Flask(__name__), Manager()
nightly = jobs.task(lambda ctx: None, name="nightly")
app.cli.command("nightly")(lambda: jobs.submit(nightly))
if __name__ == "__main__":
    jobs.submit(nightly)
"""


@pytest.mark.parametrize("command", ["{}", "-m flask --app {} nightly"], ids=["script", "flask"])
def test_any_program_finds_its_store_from_another_folder_and_never_picks_one_of_two(tmp_path, command):
    (home := tmp_path / "app").mkdir()
    (home / "app.py").write_text(SCRIPT)
    arguments = command.format(home / "app.py").split()
    for folder in (home, tmp_path):
        python(*arguments, cwd=folder).check_returncode()
    assert len(store_in(home).list()) == 2 and not (tmp_path / "exportjobs-data").exists()
    shutil.copytree(home / "exportjobs-data", tmp_path / "exportjobs-data")
    refusal = python(*arguments, cwd=tmp_path)
    assert refusal.returncode and f"could mean {tmp_path}/exportjobs-data/jobs.db or {home}/" in refusal.stderr


MODELS = """
from django.db import models

class Order(models.Model):
    tenant, status = models.TextField(), models.TextField()
"""
DATASET = """
from exportjobs import RowsDataset
from shop.models import Order

jobs.register(RowsDataset("orders", lambda ctx: Order.objects.filter(tenant=ctx.owner).values("id")))
"""
PLAIN_TESTS = """
class EarlierTest(TestCase):
    def test_submit(self):
        self.assertEqual(jobs.list(), [])
        jobs.submit("count")
        self.assertEqual(self.client.post("/exports/v1/exports", {}, "application/json").status_code, 202)
        self.assertEqual(len(jobs.list()), 2)
"""


def test_a_job_from_a_django_test_never_reaches_the_real_store(project):
    [documented] = pages.blocks("testing.md", "TestCase")
    imports = "from shop.exports import jobs\nfrom shop.models import Order\n"
    for name, text in {"models": MODELS, "exports": DATASET, "settings": "INSTALLED_APPS += ['shop']\n"}.items():
        with (project / f"shop/{name}.py").open("a") as file:
            file.write(text)
    (project / "shop/tests.py").write_text(imports + documented.text + PLAIN_TESTS)
    real = store_in(project)
    earlier = real.submit(real.task(lambda ctx: None, name="count"))
    done = python("manage.py", "test", cwd=project)
    assert done.returncode == 0 and "Ran 2 tests" in done.stderr, done.stderr
    assert [(job.id, job.status) for job in real.list()] == [(earlier.id, "queued")]


def test_a_job_from_a_flask_test_never_reaches_the_real_store(tmp_path):
    app, jobs = flask.Flask("host"), store_in(tmp_path)
    nightly = jobs.task(lambda ctx: None, name="nightly")
    app.register_blueprint(blueprint(jobs, owner=lambda: "acme"))
    real = jobs.submit(nightly)
    app.testing = True
    made = jobs.submit(nightly, connection=object())
    assert [[job.id for job in each.list()] for each in (jobs, store_in(tmp_path))] == [[made.id], [real.id]]
