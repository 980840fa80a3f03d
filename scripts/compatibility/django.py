"""The part that runs our Django tests on the oldest and the newest Django and SQLAlchemy."""

import os
import subprocess

from scripts.compatibility.programs import CACHE, apt
from tests.support.processes import program
from tests.support.service import ROOT

# Each has its Python, Django's driver for PostgreSQL, and its packages. The newest has the MySQL driver that Django
# recommends, built from source, and the oldest has PyMySQL.
ENVIRONMENTS = {
    "django-oldest": ("3.11", "psycopg2", ["django==4.2.*", "sqlalchemy==1.4.*", "psycopg2-binary"]),
    "django-newest": ("3.13", "psycopg", ["django", "mysqlclient", "sqlalchemy"]),
}
TESTS = ["django_*", "queryset*", "selects"]
LIBRARIES = [
    "django-countries",
    "django-modeltranslation",
    "django-tenants",
    "flask-sqlalchemy",
    "openpyxl",
    "playwright",
    "psycopg-pool",
    "pyarrow",
]


def django():
    """Querysets, the admin action and the example in Chromium, and selects, on the oldest and the newest ORMs."""
    versions = []
    apt("mariadb_config", "libmariadb-dev")
    apt("pkg-config", "pkg-config")
    for name, (version, driver, packages) in ENVIRONMENTS.items():
        python = CACHE / name / "bin/python"
        if not python.exists():
            create = [program("micromamba"), "create", "-qy", "-p", CACHE / name, "-c", "conda-forge"]
            subprocess.run([*create, "pip", f"python={version}"], check=True)
        install = [python, "-m", "pip", "install", "-q", "--editable", f"{ROOT}[smoke]"]
        subprocess.run([*install, *packages, *LIBRARIES], check=True)
        tests = [path for name in TESTS for path in sorted(ROOT.glob(f"tests/contrib/test_{name}.py"))]
        tests += [ROOT / f"tests/replay/test_{name}.py" for name in ("admin", "django")]
        variables = os.environ | {"CI": "true", "TEST_DJANGO_DRIVER": driver}
        subprocess.run([python, "-m", "pytest", "-q", *tests], check=True, env=variables)
        versions.append(subprocess.check_output([python, "-m", "django", "--version"], text=True).strip())
    return f"Django {' and '.join(versions)}"
