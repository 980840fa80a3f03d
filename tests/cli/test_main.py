"""The `exportjobs` group."""

from importlib.metadata import version

import click
import pytest
from click.testing import CliRunner

from exportjobs import ConfigError, JobNotFound
from exportjobs.cli import COMMANDS, main


@pytest.mark.parametrize("name", COMMANDS)
def test_each_listed_command_exists(name):
    assert f"\n  {name} " in CliRunner().invoke(main, ["--help"]).stdout
    assert CliRunner().invoke(main, [name, "--help"]).stdout.startswith(f"Usage: exportjobs {name} ")


def test_it_tells_its_version():
    assert version("exportjobs") in CliRunner().invoke(main, ["--version"]).stdout


@pytest.mark.parametrize(("error", "exit_code"), [(ConfigError, 2), (JobNotFound, 1)])
def test_our_errors_become_one_line_and_an_exit_code(monkeypatch, error, exit_code):
    @click.command()
    def broken():
        raise error("two\nlines")

    monkeypatch.setattr("exportjobs.cli.export.export", broken)
    result = CliRunner().invoke(main, ["export"])
    assert (result.exit_code, result.stderr) == (exit_code, "Error: two lines\n")
