"""What a release offered is still there, and what it stored still opens."""

import json
import shutil

import pytest

import ebrig as library
from ebrig.core.choices import REPORT_FORMATS
from ebrig.core.settings import load_settings
from tests.support import interface
from tests.support.testbed import CHECKOUT

FIXTURES = CHECKOUT / "tests/fixtures"


def test_no_command_flag_setting_or_field_has_gone():
    recorded, offered = set((FIXTURES / "interface.txt").read_text().splitlines()), interface.offered()

    assert recorded - offered == set()
    assert offered - recorded == set(), "Record these in tests/fixtures/interface.txt."


@pytest.fixture
def stored(here):
    for name in ("run-1", "cache-1"):
        shutil.copytree(FIXTURES / name, here / name, symlinks=True)


@pytest.mark.parametrize(
    ("command", "fields"),
    [
        ("os", "id title note stands_in_for glibc base_image architectures built_on modules_tool"),
        ("doctor", "can_build checks"),
        ("diagnose run-1", "findings failed_tests step easyconfig"),
        ("cache list", "key easyconfig system bytes created last_used damaged path"),
        ("cache verify", "checked damaged"),
        ("cache prune --older-than=1d", "removed in_use"),
        ("report post run-1 --pr=1 --dry-run", "repository pull_requests gist comments text"),
        (
            "matrix a.eb --os=debian-12 --list",
            "name os arch easybuild optarch gpus allow_failure easyconfigs",
        ),
    ],
)
def test_the_fields_that_no_schema_lists(ebrig, stored, monkeypatch, command, fields):
    monkeypatch.setenv("EBRIG_CACHE_DIR", "cache-1")

    printed = json.loads(ebrig(*command.split(), "--json").out)

    assert set(fields.split()) <= set(printed[0] if isinstance(printed, list) else printed)


def holds(now, then):
    if isinstance(then, dict):
        return all(holds(now[name], value) for name, value in then.items())
    if isinstance(then, list):
        return all(holds(*pair) for pair in zip(now, then, strict=True))
    return now == then


def test_a_run_of_format_1_opens_whole(ebrig, here, stored):
    then = json.loads((here / "run-1/report.json").read_text())

    assert holds(library.load_report("run-1").model_dump(mode="json"), then)
    assert all("**SUCCESS**" in out or "app-1.0.eb" in out for out in shown_in_every_view(ebrig))
    replay = json.loads(ebrig("reproduce", "run-1", "--dry-run", "--json").out)["request"]
    assert replay["easyconfigs"] == [str(here / "run-1/inputs/folder0/app-1.0.eb")]


def shown_in_every_view(ebrig):
    return [ebrig("report", "show", "run-1", "--format", view).out for view in REPORT_FORMATS]


def test_a_cache_entry_of_format_1_is_sound_and_still_serves_its_run(ebrig, here, stored):
    verified = json.loads(ebrig("cache", "verify", "--cache-dir=cache-1", "--json").out)
    exported = ebrig("export", "run-1", "--cache-dir=cache-1", "-o", "app.tar.gz")

    assert (verified, exported.code) == ({"checked": 1, "damaged": []}, 0)
    assert ebrig("install", "app.tar.gz", "--root=stage", "--no-host-check").code == 0
    assert (here / "stage/opt/easybuild/software/base/1.0/done").read_text() == "base 1.0\n"


def test_settings_of_format_1_mean_what_they_did(ebrig, here):
    shutil.copy(FIXTURES / "settings-1.toml", here / "ebrig.toml")

    options = load_settings({}).options("debian-12")
    cells = json.loads(ebrig("matrix", "--list", "--json").out)

    assert (options.timeout, options.packages, options.sources) == (
        5400,
        ("libpam0g-dev",),
        (here / "sources",),
    )
    assert [(cell["os"], cell["allow_failure"]) for cell in cells] == [
        ("debian-12", False),
        ("debian-12", False),
        ("cluster", False),
        ("centos-7", True),
    ]


def test_what_an_earlier_release_left_in_the_queue_is_met_with_what_to_do(ebrig, here):
    for folder in ("run/logs", "run/slurm", "matrix"):
        (here / folder).mkdir(parents=True)
    (here / "run/slurm/submission.json").write_text("{}")
    cell = {"name": "one", "axes": {}, "request": {"easyconfigs": ["a.eb"]}, "job": "17"}
    (here / "matrix/cells.json").write_text(json.dumps({"executor": "slurm-split", "cells": [cell]}))

    run, matrix = (
        ebrig("build", "--collect", "--out=run"),
        ebrig("matrix", "--collect", "--out=matrix", "--json"),
    )

    assert (run.code, matrix.code) == (2, 3)
    assert "build again with --reuse" in run.err
    assert "build again with --reuse" in json.loads(matrix.out)["cells"][0]["findings"][0]["advice"]
