"""Every shortcut, crossed with every kind of input. It compares decisions, on real plans.

To try other harmless edits, set SHORTCUT_SEED.
"""

import dataclasses
import os
import random
import typing
from contextlib import contextmanager

import pytest

from ebrig.builds import earlier_run
from ebrig.builds.actions.action import Action
from ebrig.core.plan import InputKind, Shortcut
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.matrix.cell import MatrixRequest
from ebrig.matrix.changed import selection
from ebrig.matrix.expansion import Matrix
from tests.support.projects import Project
from tests.support.rigs import Rig
from tests.system.shortcuts import site

SEED = int(os.environ.get("SHORTCUT_SEED", "20"))


def request():
    [cell] = Matrix(MatrixRequest()).cells()
    return cell.request


def decision_on(name, wanted):
    [node] = [n for n in earlier_run.plan_now(wanted, None, Watchdog(), False).nodes if n.software == name]
    return node.decision


def on_the_installed_tree():
    options = request().options
    wanted = request().with_options(
        reuse=True, stack=(*options.stack, options.stack[0].with_name("installed"))
    )
    return decision_on("lib", wanted.replace(easyconfigs=("e/lib-1.0.eb",)).with_options(no_cache=True))


def by_git():
    decided = selection.decisions(MatrixRequest(easyconfigs=("e/app-1.0.eb",), changed="HEAD"), Progress())
    [decision] = decided.values()
    return decision


# `earlier run` is what matrix --resume, isolate and a repeated Slurm command ask. A job of a split
# pipeline asks `cache` and `reuse`.
SHORTCUTS = {
    "cache": lambda _: decision_on("lib", request()),
    "reuse": lambda _: decision_on("app", request().with_options(reuse=True)),
    "keep-deps": lambda _: decision_on("lib", request().with_options(keep_deps=True)),
    "resume": lambda run: decision_on("app", request().replace(resume=run)),
    "earlier run": lambda run: earlier_run.decide(request(), run, Watchdog()),
    "stack": lambda _: on_the_installed_tree(),
    "changed": lambda _: by_git(),
}


def test_no_shortcut_and_no_kind_of_input_is_left_out():
    not_inputs = {"inputs", "uncacheable", "not_secret"}
    kinds = {*typing.get_args(InputKind), *(field.name for field in dataclasses.fields(Action))} - not_inputs

    assert (set(SHORTCUTS), {edit.covers for edit in site.EDITS}) == (set(typing.get_args(Shortcut)), kinds)


@pytest.fixture
def project(folder, monkeypatch):
    """ebrig's code runs in this process, which is root's."""
    project = Project(folder, Rig("docker-root"))
    for name in ("HOME", "DOCKER_HOST", "EBRIG_NETWORK", "XDG_CACHE_HOME"):
        monkeypatch.setenv(name, project.rig.environment[name])
    monkeypatch.chdir(folder)
    return project


@contextmanager
def made(edit, project):
    """The file keeps its time, and mostly its size, as after rsync or cp -p."""
    path = project.folder / edit.file
    content, status = path.read_bytes(), path.stat()
    assert edit.old.encode() in content
    path.write_bytes(content.replace(edit.old.encode(), edit.new.encode(), 1))
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))
    yield
    path.write_bytes(content)


def wrong_decisions(edit, run, shortcuts):
    for name in shortcuts:
        decision = SHORTCUTS[name](run)
        if name == "keep-deps" and edit.kept_as:
            is_right = not decision.runs and decision.differs == (edit.kept_as,)
        elif name == "stack" and not edit.outdates:  # a site does not rebuild its tree for these
            is_right = True
        else:
            is_right = decision.runs
        if not is_right:
            yield f"{name} after an edit of {edit.file} ({edit.new}): {decision}"


def make_harmless_edits(project, chance):
    for name in site.CODE:
        lines = (project.folder / name).read_text().splitlines()
        for _ in range(chance.randint(1, 3)):
            note = chance.choice(["", "   ", "# EB_other, 'x.patch', import os", "    # It is good."])
            lines.insert(chance.randint(0, len(lines)), note)
        lines[-1] += "  # At the end." * chance.randint(0, 1)
        project.write(name, chance.choice(["", "\ufeff"]) + chance.choice(["\n", "\r\n"]).join([*lines, ""]))
    for edit in site.EDITS:
        os.utime(project.folder / edit.file, (time := chance.randint(0, 2**31), time))
    project.write("README", "How to build all this.\n")
    project.write("sources/unused-2.0.tar", "For another easyconfig.")
    project.write(
        "blocks/other.py",
        "from easybuild.framework.easyblock import EasyBlock\nclass EB_other(EasyBlock): pass\n",
    )
    project.easyconfig("other", folder="e")
    project.write("ebrig.toml", "# Our settings.\n" + (project.folder / "ebrig.toml").read_text())


@pytest.mark.parametrize("half", [0, 1])
def test_a_breaking_edit_defeats_every_shortcut_and_a_harmless_one_none(project, half):
    run, chance = site.make(project), random.Random(SEED + half)
    edits = random.Random(SEED).sample(site.EDITS, len(site.EDITS))[half::2]
    wrong = []

    for edit in edits:
        with made(edit, project):
            wrong += wrong_decisions(edit, run, SHORTCUTS)
    make_harmless_edits(project, chance)
    decisions = {name: decide(run) for name, decide in SHORTCUTS.items()}

    assert wrong == []
    assert {name: decision for name, decision in decisions.items() if decision.runs or decision.differs} == {}
    assert {name: decision.shortcut for name, decision in decisions.items()} == {
        **{name: name for name in SHORTCUTS},
        "keep-deps": "cache",
    }


def test_a_download_without_a_checksum_counts_by_its_content(project, web):
    """Neither git nor a stack knows of it."""
    run, shortcuts = (
        site.make(project, web.url),
        [name for name in SHORTCUTS if name not in ("changed", "stack")],
    )

    with made(site.DOWNLOAD, project):
        assert list(wrong_decisions(site.DOWNLOAD, run, shortcuts)) == []
    assert not SHORTCUTS["reuse"](run).runs


@pytest.mark.slow
def test_each_of_those_edits_really_breaks_the_build(project, web):
    site.make(project, web.url)

    for number, edit in enumerate([*site.EDITS, site.DOWNLOAD]):
        with made(edit, project):
            result = project.ebrig("matrix", "e/app-1.0.eb", f"--out=run-{number}", "--json")
        statuses = {build["easyconfig"]: build["status"] for build in result.json["cells"][0]["builds"]}
        assert statuses["lib-1.0.eb"] == "failed", edit
