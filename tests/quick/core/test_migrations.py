"""What an earlier release stored is read as if this one had stored it."""

import json
import shutil

import pytest

from ebrig.cache.builds import BuildCache
from ebrig.core.errors import UsageError
from ebrig.core.run_directory import RunDirectory
from tests.support.testbed import CHECKOUT

FIXTURES = CHECKOUT / "tests/fixtures"


@pytest.fixture
def entry(here):
    [entry] = BuildCache(shutil.copytree(FIXTURES / "cache-1", here / "cache", symlinks=True)).entries()
    return entry


def test_a_build_that_needed_os_packages_had_those_of_the_whole_graph(here):
    plan = json.loads((FIXTURES / "run-1/plan.json").read_text())
    base, app = plan["nodes"]
    plan["nodes"] = [
        base | {"id": "plain"},
        base | {"needs_os_packages": True, "os_packages": [["zlib-devel"]]},
        app | {"needs_os_packages": True, "os_packages": [["pam-devel"]]},
        app | {"id": "later", "needs_os_packages": True, "added_packages": [["ccache"]]},
    ]
    (here / "plan.json").write_text(json.dumps(plan))

    added = [node.added_packages for node in RunDirectory(here).read_plan().nodes]

    both = [["zlib-devel"], ["pam-devel"]]
    assert added == [[], both, both, [["ccache"]]]


@pytest.mark.parametrize("document", [[], {"nodes": 1}, {"nodes": [1]}])
def test_a_damaged_plan_is_still_refused(here, document):
    (here / "plan.json").write_text(json.dumps(document))

    with pytest.raises(UsageError, match="is damaged"):
        RunDirectory(here).read_plan()


def test_an_entry_of_format_1_gets_its_software_and_its_builder(entry):
    assert (entry.record.software, entry.record.cpu) == ("base", "x86_64_v4")


def test_an_entry_of_format_1_is_not_pushed_unasked(ebrig, here, entry):
    words = [
        "cache",
        "push",
        "--cache-dir=cache",
        f"--remote-cache={here / 'remote'}",
        "--trust=any",
        "--json",
    ]

    result = json.loads(ebrig(*words).out)

    assert (result["pushed"], [each["kind"] for each in result["findings"]]) == ([], ["licence"])


def test_the_group_may_not_write_to_the_files_of_an_entry_of_format_1(entry):
    (entry.tree / (name := "software/base/1.0/done")).chmod(0o664)

    assert entry.mode_as_built(name, 0o664) == 0o644
