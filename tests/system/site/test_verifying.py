"""`ebrig verify PREFIX` on trees of real builds."""

import shutil

import pytest

from tests.support.bundles import state_of
from tests.support.rigs import Rig
from tests.system.bundle.test_bundles import CORE, HELLO, SUM, hello, program, verify
from tests.system.site.test_status import install


def as_plain_eb_leaves_it(run, tree):
    """With its logs, and with no record."""
    for each in (run.assert_status("success").directory / "trees").iterdir():
        shutil.copytree(each, tree, symlinks=True, dirs_exist_ok=True)
    for path in tree.glob("software/*/*/easybuild/ebrig-*.json"):
        path.unlink()


def test_a_tree_is_verified_in_place_and_is_not_written_to(some_project):
    project, tree = some_project, some_project.folder / "apps"
    install(project, project.build(hello(project), "--prefix", tree))
    commands = ["hello | grep Hello", "touch $EBROOTHELLO/written || true"]
    plain = project.software("plain", dependencies=[("hello", "1.0")], sanity_check_commands=commands)
    as_plain_eb_leaves_it(project.build(plain, "--prefix", tree, "--stack", tree), tree)
    shutil.move(tree, moved := project.folder / "moved")
    before = state_of(moved, with_hidden=True)

    details = verify(project, moved).assert_status("success").report["verification"]

    assert details["modules_loaded"] == ["libgreet/1.0", "hello/1.0", "plain/1.0"]
    assert details["commands_passed"] == ["hello | grep 'Hello, EasyBuild!'", *commands]
    assert (details["elf_files"], state_of(moved, with_hidden=True), tree.exists()) == (2, before, False)


@pytest.mark.slow
def test_a_tree_does_not_survive_on_an_os_with_an_older_glibc(project):
    tree = project.folder / "apps"
    install(project, project.build(hello(project), "--prefix", tree))

    checked = verify(project, tree, system="debian-11").assert_status("failed")

    assert (checked.cause["kind"], HELLO in checked.cause["message"]) == ("glibc", True)
    assert checked.statuses == {"libgreet-1.0.eb": "built", "hello-1.0.eb": "failed"}


@pytest.mark.slow
def test_a_hierarchy_of_plain_eb_runs_on_an_older_cpu(some_project):
    project, tree = some_project, some_project.folder / "apps"
    core = project.software("GCCcore", CORE["version"], moduleclass="compiler")
    app = program(project, "sum", SUM, "-mavx2", toolchain=CORE, sanity_check_commands=["sum | grep summed"])
    options = ["--prefix", tree, "--", "--module-naming-scheme=HierarchicalMNS"]
    as_plain_eb_leaves_it(project.build(core, app, *options), tree)
    before = state_of(tree, with_hidden=True)

    passed = verify(project, tree, "--cpu", "haswell").assert_status("success")
    failed = verify(project, tree, "--cpu", "nehalem", "--only", "sum/1.0").assert_status("failed")

    assert passed.report["verification"]["commands_passed"] == ["sum | grep summed"]
    assert (failed.build("sum")["failed_step"], state_of(tree, with_hidden=True)) == ("cpu", before)


@pytest.mark.slow
def test_software_that_the_user_may_not_read_is_named_and_not_checked(project):
    tree = project.folder / "apps"
    install(project, project.build(hello(project), "--prefix", tree))
    (tree / "software/hello/1.0").chmod(0)

    checked = verify(project, tree).assert_status("partial")

    assert checked.report["verification"]["modules_not_checked"] == ["hello/1.0"]
    assert (tree / "software/hello/1.0").stat().st_mode & 0o777 == 0


@pytest.mark.slow
def test_a_module_for_a_group_loads_for_root_who_is_not_in_it(project):
    tree = project.folder / "apps"
    root = project.on_a_new_host(Rig("docker-root"))
    install(root, root.build(root.software("app", group="users"), "--prefix", tree))

    checked = verify(root, tree).assert_status("success")

    assert checked.report["verification"]["modules_loaded"] == ["app/1.0"]
    assert "userInGroup" in (tree / "modules/all/app/1.0.lua").read_text()
