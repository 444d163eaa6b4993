"""Software for one Unix group, and hooks that ask who is in it."""

import grp
import json
import os
import stat

import pytest

from tests.support.bundles import members_of
from tests.support.projects import Project
from tests.support.rigs import Rig

USERS, STAFF = (grp.getgrnam(name).gr_gid for name in ("users", "staff"))
LISTING_GUARD = """\
import grp, os, subprocess


def pre_install_hook(self):
    names = [grp.getgrgid(each).gr_name for each in os.getgroups()]
    printed = subprocess.check_output(["groups"]).decode().split()
    if not all(name.lower() in names and name.lower() in printed for name in ("STAFF", "USERS")):
        raise ValueError(names + printed)
"""
GUARD = """\
import getpass, grp, os


def check(name):
    group = grp.getgrnam(name)
    if getpass.getuser() not in group.gr_mem or group.gr_gid not in os.getgroups():
        raise ValueError(name)


def parse_hook(ec):
    if ec.name == "parsed":
        check("staff")
        ec["group"] = "staff"


def pre_install_hook(self):
    if self.name == "guarded":
        check("staff")
    if self.name == "computed":
        check("USERS".lower())
"""


def slow(*values):
    return [pytest.param(each, marks=pytest.mark.slow) for each in values]


@pytest.fixture(params=["docker", *slow("docker-root", "podman-root", "podman-rootless", "apptainer")])
def member(request, folder):
    project = Project(folder, Rig(request.param))
    project.rig.groups = [USERS, STAFF]
    return project


def access_to(installation):
    """The groups of all its files, and what others may do with it and with its own file."""
    paths = [installation, *installation.rglob("*")]
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (installation, installation / "done")]
    return {grp.getgrgid(path.lstat().st_gid).gr_name for path in paths}, *modes


def test_an_installation_keeps_its_group_up_to_the_tree_of_a_site(member):
    project, folder = member, member.folder
    project.rig.groups = [] if project.rig.is_root else project.rig.groups  # root may use any group
    project.software("lib", group="staff")
    app = project.software(
        "app",
        group=("users", "Ask us."),
        dependencies=[("lib", "1.0")],
        install='cp $EBROOTLIB/done "$PREFIX/seen"',
    )

    result = project.build(app, "--prefix=/apps", "--optarch=GENERIC").assert_status("success")
    assert project.ebrig("export", result.directory, "-o", "app.tar.zst").code == 0
    installed = project.ebrig("install", "app.tar.zst", "--root", "site")

    assert installed.code == 0, installed
    entry = project.rig.cache / "builds" / result.build("lib")["cache_key"] / "tree"
    for tree in (result.directory / "trees/app-1.0", folder / "site/apps"):
        assert access_to(tree / "software/app/1.0") == ({"users"}, 0o750, 0o640)
    for tree in (entry, folder / "site/apps"):
        assert access_to(tree / "software/lib/1.0") == ({"staff"}, 0o750, 0o640)
    assert result.installed("app", "seen") == "lib 1.0\n"
    assert members_of(folder / "app.tar.zst")["software/lib/1.0/done"][0].gname == "staff"
    project.rig.groups = []  # a bundle can be verified by anyone
    project.build("app.tar.zst", verb="verify").assert_status("success")


def test_hooks_see_the_groups_and_no_entry_passes_for_one_whom_they_refuse(member):
    project = member
    project.write("hooks.py", GUARD)
    names = [project.software(name) for name in ("parsed", "guarded", "computed")]

    def plan(*groups):
        project.rig.groups = list(groups)
        builds = project.plan(*names, "--reuse", "--", "--hooks=hooks.py").json["builds"]
        return [each["easyconfig"] for each in builds if each["cached"]]

    result = project.build(*names, "--", "--hooks=hooks.py").assert_status("success")

    assert access_to(result.directory / "trees/parsed-1.0/software/parsed/1.0")[0] == {"staff"}
    assert "asked about the group users" in result.cause["message"]
    assert plan(STAFF, grp.getgrnam("games").gr_gid) == names[:2]
    assert plan(USERS) == []


def test_no_entry_passes_for_one_who_lacks_a_group_that_hooks_find_in_a_list(member):
    project = member
    project.write("hooks.py", LISTING_GUARD)
    app = project.software("app")

    def is_cached(*groups):
        project.rig.groups = list(groups)
        return project.plan(app, "--reuse", "--", "--hooks=hooks.py").json["builds"][0]["cached"]

    project.build(app, "--", "--hooks=hooks.py").assert_status("success")

    assert (is_cached(STAFF, USERS), is_cached(USERS)) == (True, False)


def test_a_group_that_the_caller_cannot_use_is_a_blocker_even_for_what_is_cached(project):
    project.rig.groups = [USERS]
    lib, lost = project.software("lib"), project.software("lost", group="no-such-group")
    project.build(lib, "--", "--group=users").assert_status("success")
    project.rig.groups = []

    planned = project.plan(lib, lost, "--reuse", "--", "--group=users")

    assert [(each["kind"], each["message"].partition(": ")[2]) for each in planned.json["findings"]] == [
        ("group", "it is for the group users, and ebrig-test is not in it."),
        ("group", "it is for the group no-such-group, and this host has no such group."),
    ]
    assert planned.code == 1


@pytest.mark.slow
def test_the_group_comes_through_a_remote_cache_and_stays_in_a_shared_one(project, folder):
    project.rig.groups = [USERS]
    project.software("lib", group="users")
    app = project.software("app", dependencies=[("lib", "1.0")])
    remote = ["--remote-cache", "remote", "--trust", "any"]
    project.build(app, *remote, "--push", "--push-licensed", "lib").assert_status("success")
    other = project.on_a_new_host()
    other.rig.groups = [USERS, STAFF]
    other.build(other.software("warm")).assert_status("success")
    command, out = other.command(app, *remote)
    os.chown(other.rig.cache, -1, STAFF)
    other.rig.cache.chmod(0o2770)

    assert other.ebrig(*command).code == 0
    assert other.ebrig("export", out, "-o", "app.tar.zst").code == 0

    lib, _ = json.loads((out / "report.json").read_text())["builds"]
    groups, mode, _ = access_to(other.rig.cache / "builds" / lib["cache_key"] / "tree/software/lib/1.0")
    assert (lib["origin"], groups, mode & 0o007) == (str(folder / "remote"), {"users"}, 0)
    packed = members_of(folder / "app.tar.zst")["software/lib/1.0"][0]
    assert (packed.gname, packed.mode) == ("users", 0o750)


@pytest.mark.slow
@pytest.mark.parametrize("rig", ["docker", "apptainer"])
def test_the_option_works_with_environment_modules_in_a_shell_and_for_utilities(rig, folder):
    project = Project(folder, Rig(rig))
    project.rig.groups = [USERS]
    project.software("lib")
    app = project.software("app", dependencies=[("lib", "1.0")], test='test -z "${FAIL:-}"')
    options = {"system": "debian-11"}
    words = ["--easybuild=4.9.4", "--", "--group=users"]

    built = project.build(app, *words, **options).assert_status("success")
    assert access_to(built.directory / "trees/app-1.0/software/app/1.0") == ({"users"}, 0o750, 0o640)
    failed = project.build(app, "--requested-env=FAIL=1", *words, **options).assert_status("failed")
    shell = project.ebrig("shell", failed.directory, "-c", "id -gn")
    project.build(app, *words, "--inject-checksums", **options).assert_status("partial")

    assert shell.stdout == "users\n", shell


@pytest.mark.parametrize("rig", ["docker-root", *slow("podman-root", "docker")])
def test_a_umask_that_closes_everything_works_with_a_dependency(rig, folder):
    project = Project(folder, Rig(rig))
    project.software("lib")
    app = project.software("app", dependencies=[("lib", "1.0")], install='cp $EBROOTLIB/done "$PREFIX/seen"')

    tree = project.build(app, "--", "--umask=077").assert_status("success").directory / "trees/app-1.0"

    assert access_to(tree / "software/app/1.0")[1:] == (0o700, 0o600)
    assert stat.S_IMODE((tree / "modules/all/app/1.0.lua").stat().st_mode) == 0o600


@pytest.mark.slow
def test_a_build_loads_a_closed_module_of_a_stack(member):
    project, site = member, member.folder / "site"
    project.rig.groups = [] if project.rig.is_root else project.rig.groups
    lib = project.build(project.software("lib", group="staff"), "--prefix", site).assert_status("success")
    assert project.ebrig("export", lib.directory, "-o", "lib.tar.zst").code == 0
    app = project.software("app", dependencies=[("lib", "1.0")], install='cp $EBROOTLIB/done "$PREFIX/seen"')
    command, out = project.command(app, "--stack", site)
    assert project.ebrig("install", "lib.tar.zst").code == 0

    result = project.ebrig(*command)

    result.directory = out
    assert result.assert_status("success").build("lib")["origin"] == "stack"
    assert result.installed("app", "seen") == "lib 1.0\n"
