import functools
import os
import sys
from dataclasses import dataclass

import pytest
import typer.main

from ebrig.cli import main

# Defining all commands takes longer than most of them do.
_get_command_once = functools.cache(typer.main.get_command)


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """An empty project, on a host with no settings and no engine."""
    for name in [name for name in os.environ if name.startswith(("EBRIG_", "EASYBUILD_"))]:
        monkeypatch.delenv(name)
    for name, folder in {
        "XDG_CONFIG_HOME": "user",
        "XDG_CONFIG_DIRS": "site",
        "XDG_CACHE_HOME": "cache",
    }.items():
        monkeypatch.setenv(name, str(tmp_path / folder))
    monkeypatch.setenv("DOCKER_HOST", f"unix://{tmp_path}/absent.sock")
    monkeypatch.setenv("PIP_NO_INDEX", "1")
    for name in ("GITHUB_TOKEN", "GH_TOKEN"):
        monkeypatch.delenv(name, raising=False)
    (tmp_path / "project").mkdir()
    monkeypatch.chdir(tmp_path / "project")
    return tmp_path / "project"


@dataclass
class Printed:
    code: int
    out: str
    err: str


@pytest.fixture
def ebrig(monkeypatch, capsys, tmp_path):
    def run(*arguments):
        with monkeypatch.context() as patch, pytest.raises(SystemExit) as stop:
            patch.setattr(typer.main, "get_command", _get_command_once)
            patch.setattr(sys, "argv", ["ebrig", *map(str, arguments)])
            patch.setenv("PATH", str(tmp_path / "bin"))
            main()
        return Printed(stop.value.code, *capsys.readouterr())

    return run
