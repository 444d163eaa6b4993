"""MPI, and other tests that refuse root, work whoever runs ebrig."""

import os

import pytest

from tests.support.projects import Project
from tests.support.rigs import Rig

RANKS = os.cpu_count() + 1


@pytest.fixture(params=["docker-root", pytest.param("podman-root", marks=pytest.mark.slow)])
def root_project(request, folder):
    return Project(folder, Rig(request.param))


@pytest.mark.slow
def test_roots_builds_run_as_an_ordinary_user_and_read_what_only_root_can(root_project):
    project = root_project
    project.software("base", install='id -u > "$PREFIX/uid"')
    look = 'cat $EBROOTBASE/uid /licence/key > "$PREFIX/seen"; id -un >> "$PREFIX/seen"; test $USER = builder'
    app = project.software("app", install=look, test="test -z ${FAIL:-}", dependencies=[("base", "1.0")])
    project.write("licence/key", "the key\n")
    (project.folder / "sources").mkdir()
    (project.folder / "app-1.0.tar").rename(project.folder / "sources/app-1.0.tar")
    for name in ("licence/key", "licence", "sources/app-1.0.tar", "sources", "base-1.0.tar", app):
        (project.folder / name).chmod(0o700)
    options = [app, "--sources", "sources", "--mount", "licence:/licence"]

    built = project.build(*options, umask=0o077).assert_status("success")
    failed = project.build(*options, "--env", "FAIL=1", umask=0o077).assert_status("failed")
    shell = project.ebrig("shell", failed.directory, "-c", "id -u; touch new", umask=0o077)

    assert built.installed("app", "seen") == "65532\nthe key\nbuilder\n"
    assert (shell.code, shell.stdout) == (0, "65532\n"), shell
    assert {path.lstat().st_uid for path in project.folder.rglob("*")} == {0}
    assert (project.folder / "licence/key").stat().st_mode & 0o777 == 0o700


def test_a_folder_that_root_mounts_for_writing_keeps_the_build_root_and_says_so(folder):
    project = Project(folder, Rig("docker-root"))
    (folder / "drop").mkdir()

    result = project.build(project.software("app", build="id -u > /drop/uid"), "--mount", "drop:/drop:rw")

    assert result.assert_status("success").cause["kind"] == "root"
    assert (folder / "drop/uid").read_text() == "0\n"


def mpi_software(project):
    """With Debian's Open MPI, more ranks than cores, and no ssh on the PATH."""
    tools = "mkdir -p /tmp/bin; ln -sf /usr/bin/false /usr/bin/echo /tmp/bin"
    ranks = f"{tools}; test $(PATH=/tmp/bin /usr/bin/mpirun -n {RANKS} echo rank | wc -l) = {RANKS}"
    checks = [ranks, 'test "$SITE" = given']
    return project.software("app", test=ranks, osdependencies=["openmpi-bin"], sanity_check_commands=checks)


def test_mpi_works_for_root_in_a_build_in_verify_and_in_an_exported_image(folder):
    project = Project(folder, Rig("docker-root"))
    built = project.build(mpi_software(project), "--env", "SITE=given").assert_status("success")
    assert project.ebrig("export", built.directory, "-o", "app.tar.zst").code == 0

    without = project.build("app.tar.zst", verb="verify").assert_status("failed")
    project.build("app.tar.zst", "--env", "SITE=given", verb="verify").assert_status("success")
    exported = project.ebrig("export", built.directory, "-o", "app.tar", "--format=oci", "--env=SITE=given")

    assert without.build("app")["failed_command"]["text"] == 'test "$SITE" = given'
    assert (exported.code, project.rig.run("docker", "load", "--input", folder / "app.tar").code) == (0, 0)
    try:
        run = ["docker", "run", "--rm", "--pull=never", "--network=none", "localhost/app:1.0"]
        ran = project.rig.run(*run, "mpirun", "-n", RANKS, "sh", "-c", "echo $(id -u)${SITE:-}")
    finally:
        project.rig.run("docker", "rmi", "localhost/app:1.0")
    assert ran.stdout == "0\n" * RANKS, ran


@pytest.mark.slow
def test_mpi_works_under_every_engine(any_project):
    any_project.build(mpi_software(any_project), "--env", "SITE=given").assert_status("success")
