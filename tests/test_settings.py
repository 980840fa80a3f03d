import subprocess
import sys
import threading
from pathlib import Path

import pytest

from exportjobs import ConfigError, Manager
from exportjobs.settings import SettingArguments, Settings


def test_an_argument_beats_a_variable_which_beats_the_file(monkeypatch):
    monkeypatch.setenv("EXPORTJOBS_WORKERS", " 5\r")
    monkeypatch.setenv("EXPORTJOBS_LEASE", "2.5")
    monkeypatch.setenv("EXPORTJOBS_ON_SHUTDOWN", "Cancel")
    monkeypatch.setenv("EXPORTJOBS_WEBHOOK_ALLOW", "10.0.0.0/8, hooks.internal")
    settings = Settings.load({"workers": 7}, {"workers": 1, "lease": 9, "attempts": 4})
    assert (settings.workers, settings.lease, settings.attempts, settings.on_shutdown) == (7, 2.5, 4, "cancel")
    assert settings.webhook_allow == ("10.0.0.0/8", "hooks.internal")


def test_paths_in_the_file_are_relative_to_the_file():
    settings = Settings.load({}, {"store": "sqlite:///data/jobs.db", "results": "out"}, Path("/srv/app"))
    assert (settings.store, settings.results) == ("sqlite:////srv/app/data/jobs.db", "/srv/app/out")
    assert Settings.load({}, {"store": "sqlite:////var/jobs.db"}, Path("/srv")).store == "sqlite:////var/jobs.db"


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"worker": 1}, "no setting 'worker'; did you mean 'workers'"),
        ({"workers": -1}, "workers"),
        ({"workers": True}, "workers"),
        ({"queue_size": 0}, "queue_size"),
        ({"lease": float("nan")}, "lease"),
        ({"on_shutdown": "drop"}, 'on_shutdown is wrong: use "requeue" or "cancel"'),
        ({"store": "redis://user:hunter2@cache"}, "^the setting store must start with sqlite:/// or postgresql://$"),
        ({"store": "sqlite:///:memory:"}, "must name a file"),
        ({"store": "sqlite:///jobs.db?mode=rwc"}, "takes no options"),
        ({"results": "ftp://files"}, "results"),
    ],
)
def test_a_bad_setting_stops_the_start_with_its_name(settings, message):
    with pytest.raises(ConfigError, match=message):
        Manager(**settings)


def test_a_misspelled_variable_is_refused_but_not_one_that_others_set(monkeypatch):
    for name in ("URL", "TOKEN", "PORT", "SERVICE_HOST", "DB_PORT_5432_TCP"):
        monkeypatch.setenv(f"EXPORTJOBS_{name}", "x")
    assert Settings.load({}).workers == 2
    monkeypatch.setenv("EXPORTJOBS_WORKER", "3")
    with pytest.raises(ConfigError, match="did you mean 'EXPORTJOBS_WORKERS'"):
        Settings.load({})


def test_the_keyword_arguments_name_every_setting():
    assert tuple(SettingArguments.__annotations__) == Settings.__struct_fields__


def test_making_a_manager_starts_nothing_and_writes_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    threads = set(threading.enumerate())
    Manager()
    assert set(threading.enumerate()) <= threads
    assert list(tmp_path.iterdir()) == []


def test_importing_loads_no_heavy_library():
    code = "import sys; from exportjobs import *; print(*{'polars', 'psycopg', 'pymysql', 'boto3'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).split() == []
