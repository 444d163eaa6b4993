import json
import shutil

import pytest

from tests.support.bundles import members_of
from tests.support.projects import archive

HIERARCHY = ["--", "--module-naming-scheme=HierarchicalMNS", "--module-syntax=Tcl"]
PATCH = "--- a/note\n+++ b/note\n@@ -1 +1 @@\n-old\n+%s\n"
NOTHING = """\
from easybuild.framework.extensioneasyblock import ExtensionEasyBlock
class Nothing(ExtensionEasyBlock):
    pass
"""


def needing(*names):
    return {"dependencies": [(name, "1.0") for name in names]}


def git(project, *arguments):
    project.rig.give(project.folder)
    identity = ["-c", "user.name=Site", "-c", "user.email=site@example.org"]
    result = project.rig.run("git", *identity, *arguments, cwd=project.folder)
    assert result.code == 0, result
    return result.stdout.strip()


def install(project, run):
    bundle = run.assert_status("success").directory / "all.tar.zst"
    assert project.ebrig("export", run.directory, "-o", bundle).code == 0
    assert project.ebrig("install", bundle, "--force").code == 0
    return bundle


def status(project, tree, *arguments, code):
    command, _ = project.command(tree, "--json", *arguments, verb="status")
    result = project.ebrig("site", *command)
    assert result.code == code, result
    return {each["module"].split("/")[-2]: (each["state"], each["reason"]) for each in result.json["modules"]}


def built(run):
    return sorted(
        each["easyconfig"].split("-")[0] for each in run.report["builds"] if each["status"] == "built"
    )


@pytest.mark.parametrize(
    "more", [[], pytest.param(HIERARCHY, marks=pytest.mark.slow)], ids=["flat", "hierarchy"]
)
def test_reuse_builds_exactly_what_status_calls_missing_or_outdated(project, more):
    tree = project.folder / "apps"
    project.easyconfig("base", folder="e")
    project.software("lib", folder="e", files={"note": "old\n"}, patches=["fix.patch"], **needing("base"))
    project.write("e/fix.patch", PATCH % "new")
    project.easyconfig("app", folder="e", **needing("lib"))
    project.easyconfig("new", folder="e", **needing("base"))
    project.write("stack.yml", "easyconfigs:\n  - e/app-1.0.eb\n")
    git(project, "init", "-q")
    git(project, "add", "e")
    git(project, "commit", "-m", "First")
    commit = git(project, "rev-parse", "HEAD")
    bundle = install(project, project.build("stack.yml", "--prefix", tree, *more))
    project.write("e/fix.patch", PATCH % "newer")
    project.write("stack.yml", "easyconfigs:\n  - e/app-1.0.eb\n  - e/new-1.0.eb\n")
    before = project.ebrig("site", "list", tree, "--json").json["modules"]
    at = "Core/" * bool(more)

    assert commit.encode() not in members_of(bundle)["lock.json"][1]
    assert status(project, tree, "stack.yml", *more, code=1) == {
        "app": ("outdated", f"the dependency {at}lib/1.0 is outdated"),
        "base": ("current", ""),
        "lib": ("outdated", "the patch fix.patch changed"),
        "new": ("missing", "not installed"),
    }

    update = project.build("stack.yml", "--reuse", "--stack", tree, "--prefix", tree, *more)
    install(project, update)
    project.write("hooks.py", "EDITION = 1\n")
    shutil.move(tree, moved := project.folder / "moved")

    assert built(update) == ["app", "lib", "new"]
    noted = ("current", "built with other hooks")
    assert status(project, moved, "e/app-1.0.eb", *more or ["--"], "--hooks=hooks.py", code=0) == {
        **dict.fromkeys(["app", "base", "lib"], noted),
        "new": ("unlisted", "no listed easyconfig needs it"),
    }
    listed = project.ebrig("site", "list", moved, "--json").json["modules"]
    assert [(each["commit"], each["edited"], each["os"]) for each in listed] == [
        (commit, name == "lib", "debian-12") for name in ("app", "base", "lib", "new")
    ]
    assert listed[1]["key"] == before[1]["key"] and listed[2]["key"] not in (None, before[2]["key"])
    users = project.ebrig("site", "uses", moved, "lib", "--json").json["modules"]
    assert users == [{"module": f"{at}app/1.0", "through": f"{at}lib/1.0"}]
    for words in (["site", "sbom", moved], ["report", "show", update.directory, "--format=cyclonedx"]):
        components = {each["name"]: each for each in json.loads(project.ebrig(*words).stdout)["components"]}
        assert {each["url"] for each in components["lib"]["externalReferences"]} == {
            "lib-1.0.tar",
            "fix.patch",
        }


@pytest.mark.slow
def test_a_tree_as_plain_eb_leaves_it_is_compared_by_its_copies(project, release):
    tree = project.folder / "apps"
    project.write("six.tar", archive({"six": ""}))
    six = {"source_tmpl": "six.tar", "modulename": False}
    extensions = {"exts_defaultclass": "Nothing", "exts_list": [("six", "1.16", six)]}
    project.write("nothing.py", NOTHING)
    project.easyconfig("tool")
    project.software("lib", files={"note": "old\n"}, patches=["fix.patch"], **extensions)
    project.write("fix.patch", PATCH % "new")
    project.write("hooks.py", "EDITION = 1\n")
    app = project.easyconfig("app", builddependencies=[("tool", "1.0")], **needing("lib"))
    given = ["--easybuild", release, "--", "--hooks=hooks.py", "--include-easyblocks=nothing.py"]
    first = project.build("tool-1.0.eb", "lib-1.0.eb", app, "--prefix", tree, *given)
    install(project, first)
    assert set(status(project, tree, app, *given, code=0).values()) == {("current", "")}
    shutil.rmtree(tree)
    for each in (first.directory / "trees").iterdir():
        shutil.copytree(each, tree, symlinks=True, dirs_exist_ok=True)
    for path in tree.glob("software/*/*/easybuild/ebrig-inputs.json"):
        path.unlink()

    assert set(status(project, tree, app, *given, code=0).values()) == {("current", "")}
    users = project.ebrig("site", "uses", tree, "six", "--json").json["modules"]
    assert [each["through"] for each in users] == ["lib/1.0", "the extension six 1.16"]

    project.easyconfig("tool", moduleclass="tools")
    assert status(project, tree, app, *given, code=1)["app"] == ("current", "")
    assert built(project.build(app, "--reuse", "--stack", tree, *given).assert_status("success")) == []

    project.write("fix.patch", PATCH % "newer")
    assert status(project, tree, app, *given, code=1)["lib"] == ("outdated", "the patch fix.patch changed")
    assert built(project.build(app, "--reuse", "--stack", tree, *given)) == ["app", "lib", "tool"]


@pytest.mark.parametrize(
    "more", [[], pytest.param(HIERARCHY, marks=pytest.mark.slow)], ids=["flat", "hierarchy"]
)
def test_a_lost_dependency_and_a_moved_alias_are_built_and_installed(project, more):
    tree, at = project.folder / "apps", "Core/" * bool(more)
    for version in ("11.1", "11.2"):
        project.easyconfig("Jvm", version)
    project.easyconfig("Jvm", "11", easyblock="ModuleRC", dependencies=[("Jvm", "11.1")])
    project.easyconfig("lib")
    app = project.easyconfig("app", dependencies=[("lib", "1.0"), ("Jvm", "11")])
    install(project, project.build(app, "--prefix", tree, *more))

    def update():
        run = project.build(app, "--reuse", "--stack", tree, "--prefix", tree, *more)
        install(project, run)
        return built(run)

    shutil.rmtree(tree / f"modules/all/{at}lib")
    found = status(project, tree, app, *more, code=1)
    assert (found["lib"][0], found["app"]) == (
        "missing",
        ("outdated", f"the dependency {at}lib/1.0 is missing"),
    )
    assert "app" in update() and list(tree.glob(f"modules/all/{at}lib/1.0*"))

    project.easyconfig("Jvm", "11", easyblock="ModuleRC", dependencies=[("Jvm", "11.2")])
    assert update() == ["Jvm", "Jvm", "app"]
    assert "Jvm/11.2" in (tree / "software/app/1.0/easybuild/ebrig-environment.json").read_text()
    assert status(project, tree, app, *more, code=0)["app"] == ("current", "")


@pytest.mark.slow
def test_only_what_an_installed_module_loads_can_be_missing(project):
    tree = project.folder / "apps"
    project.easyconfig("filtered")
    lib = project.easyconfig("lib")
    app = project.easyconfig("app", **needing("lib", "filtered"))
    install(project, project.build(app, "--prefix", tree, "--", "--filter-deps=filtered"))

    assert status(project, tree, app, code=0).keys() == {"app", "lib"}
    assert built(project.build(app, "--reuse", "--stack", tree).assert_status("success")) == []

    for folder in ("modules/all", "software"):  # which has a copy of the easyconfig
        shutil.rmtree(tree / folder / "lib")
    (project.folder / lib).unlink()
    assert status(project, tree, app, code=1)["lib"] == (
        "missing",
        "app/1.0 loads it, and it has no easyconfig",
    )
