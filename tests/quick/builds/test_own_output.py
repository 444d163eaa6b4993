"""Nothing that ebrig wrote is found as input, and a reader that has gone changes no exit code."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from ebrig.builds.resolve.easyconfigs import easyconfigs_below
from ebrig.cache.entry import EntryRecord
from ebrig.cache.pending import PendingEntries
from ebrig.core.files import outputs
from ebrig.core.files.contents import content_digest
from ebrig.core.report import Build
from ebrig.images import site_recipe

FIXTURES = Path(__file__).parents[2] / "fixtures"
EBRIG = [sys.executable, "-m", "ebrig"]


def write(path, text="name = 'a'\n"):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


def test_runs_caches_and_installations_are_passed_over(here):
    own = [here / "a/app/app-1.0.eb", here / "api/app-2.0.eb"]
    for path in [*own, here / "api/logs/today"]:
        write(path)
    write(here / "api/request.json", '{"user": 1}')
    write(here / "Dockerfile", "FROM scratch\nCOPY . /src\n")
    before = content_digest(here, here.parent), site_recipe.read(here / "Dockerfile", "x86_64").digest()

    shutil.copytree(FIXTURES / "run-1", here / "results/first", symlinks=True)
    (here / "results/first/logs").mkdir(exist_ok=True)
    for place in ("results/first/inputs", "ebrig-runs/any", "ci-cache/easybuild"):
        write(here / place / "app-1.0.eb")
    outputs.mark_cache(here / "ci-cache")
    after = content_digest(here, here.parent), site_recipe.read(here / "Dockerfile", "x86_64").digest()
    write(here / "staged/software/app/1.0/easybuild/app-1.0.eb")

    assert (list(easyconfigs_below(here)), after) == (own, before)
    assert list(easyconfigs_below(here / "ebrig-runs")) == [here / "ebrig-runs/any/app-1.0.eb"]


def test_a_finished_tree_is_not_taken_once_it_was_edited_or_the_secrets_differ(here):
    write(here / "tree/software/file")
    (here / "cache/work").mkdir(parents=True)
    build = Build(easyconfig="a.eb", status="built")
    record = EntryRecord(
        inputs={}, build=build, has_installation=True, system="", created="2026-01-01T00:00:00Z"
    )
    finished = PendingEntries(here / "cache")
    since = finished.add("key", record, here / "tree", stays=True, secrets="one").since_ns

    assert (bool(finished.find("key", "one")), finished.find("key", "other")) == (True, None)
    while (here / "tree/software/file").stat().st_mtime_ns <= since:
        write(here / "tree/software/file", "edited")
    assert finished.find("key", "one") is None


@pytest.mark.parametrize("words", [["os", "--json"], ["report", "schema"], ["--help"]])
def test_a_closed_pipe_is_no_failure(words):
    reading, writing = os.pipe()
    os.close(reading)

    result = subprocess.run([*EBRIG, *words], stdout=writing, stderr=subprocess.PIPE)

    os.close(writing)
    assert (result.returncode, result.stderr) == (0, b"")


def test_output_that_a_full_disk_loses_is_an_error():
    with open("/dev/full", "w") as full:
        result = subprocess.run([*EBRIG, "--version"], stdout=full, stderr=subprocess.PIPE, text=True)

    assert (result.returncode, "No space left" in result.stderr) == (3, True)


@pytest.mark.parametrize(
    "words",
    [
        ["build", "-"],
        ["plan", "-"],
        ["reproduce", "-"],
        ["report", "parse", "-"],
        ["report", "show", "-"],
        ["matrix", "-"],
        ["verify", "-"],
        ["install", "-"],
        ["build", "--easystack", "/dev/zero"],
        ["build", "a.eb", "--recipe", "/dev/zero"],
        ["build", "/dev/zero"],
    ],
)
def test_endless_input_is_refused_while_it_is_read(here, words):
    limits = ["prlimit", f"--data={600 << 20}", f"--fsize={200 << 20}"]
    with open("/dev/zero", "rb") as zeros:
        result = subprocess.run(
            [*limits, *EBRIG, *words], stdin=zeros, capture_output=True, text=True, timeout=60
        )

    assert (result.returncode, "Traceback" in result.stderr, os.listdir(here)) == (2, False, []), (
        result.stderr
    )


def test_pruning_leaves_what_ebrig_did_not_make(ebrig, here):
    shutil.copytree(FIXTURES / "cache-1", here / "work", symlinks=True)
    theirs = ["builds/thesis/main.tex", "plans/2027/a", "leases/flat", f"ccache/{os.getuid()}/x/a"]
    for name in theirs:
        write(here / "work" / name)
        os.utime((here / "work" / name).parent, (0, 0))

    assert ebrig("cache", "prune", "--all", "--yes", "--cache-dir=work").code == 0

    assert [name for name in theirs if not (here / "work" / name).exists()] == []
    assert not list(here.glob("work/builds/base-*"))
