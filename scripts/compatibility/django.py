"""The part that runs our Django tests on the oldest and the newest Django."""

import os
import subprocess

from scripts.compatibility.programs import CACHE
from tests.support.processes import program
from tests.support.service import ROOT

# Each has its packages from conda-forge, and its Django. The newest also has the MySQL driver that Django recommends.
ENVIRONMENTS = {
    "django-oldest": (["python=3.11"], "django==4.2.*"),
    "django-newest": (["python=3.13", "mysqlclient"], "django"),
}
TESTS = ["django_*", "queryset*", "admin_action"]
LIBRARIES = ["django-tenants", "openpyxl", "playwright", "psycopg-pool", "pyarrow"]


def django():
    """Querysets, the admin action and the example in Chromium, on Django 4.2 and the newest."""
    versions = []
    for name, (packages, requirement) in ENVIRONMENTS.items():
        python = CACHE / name / "bin/python"
        if not python.exists():
            create = [program("micromamba"), "create", "-qy", "-p", CACHE / name, "-c", "conda-forge"]
            subprocess.run([*create, "pip", *packages], check=True)
        install = [python, "-m", "pip", "install", "-q", "--editable", f"{ROOT}[smoke]"]
        subprocess.run([*install, requirement, *LIBRARIES], check=True)
        tests = [path for name in TESTS for path in sorted(ROOT.glob(f"tests/contrib/test_{name}.py"))]
        subprocess.run([python, "-m", "pytest", "-q", *tests], check=True, env=os.environ | {"CI": "true"})
        versions.append(subprocess.check_output([python, "-m", "django", "--version"], text=True).strip())
    return f"Django {' and '.join(versions)}"
