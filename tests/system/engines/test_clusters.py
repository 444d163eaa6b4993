"""What a cluster's nodes are like: a disk of their own, no network namespaces, another container program."""

import json
import shutil
import tempfile
from pathlib import Path

import pytest

from tests.support import testbed


@pytest.fixture
def node_disk():
    """On another filesystem than the run directory."""
    with tempfile.TemporaryDirectory(dir=testbed.TESTBED) as folder:
        testbed.run("mount", "-t", "tmpfs", "-o", "mode=1777", "tmpfs", folder)
        yield Path(folder)
        testbed.run("umount", "--lazy", folder)


def test_builds_work_on_the_nodes_disk_and_a_failure_comes_home(cluster_project, node_disk):
    project = cluster_project
    where = 'stat -f -c %T . "$TMPDIR" /tmp /var/tmp | sort -u'
    project.software("base", install=f'{where} > "$PREFIX/disk"')
    awkward = "mkfifo pipe; mkdir shut; echo left > shut/file; chmod 0 shut/file shut; ln -s /etc/passwd link"
    app = project.software(
        "app", build=f"{awkward}; cp $EBROOTBASE/disk .", test="false", dependencies=[("base", "1.0")]
    )

    result = project.build(app, env={"SLURM_JOB_ID": "1", "TMPDIR": str(node_disk)}).assert_status("failed")
    shell = project.ebrig("shell", result.directory, "-c", "cat disk shut/file; readlink link")

    assert shell.stdout == "tmpfs\nleft\n/etc/passwd\n", shell
    assert list(node_disk.iterdir()) == []


def test_a_work_dir_is_made_if_need_be_and_refused_if_no_program_can_run_there(project, node_disk):
    app = project.software("app", install='stat -f -c %T . > "$PREFIX/disk"')

    result = project.build(app, "--work-dir", node_disk / "new folder").assert_status("success")
    testbed.run("mount", "-o", "remount,noexec", node_disk)
    refused = project.build(app, "--work-dir", node_disk)

    assert result.installed("app", "disk") == "tmpfs\n"
    assert (refused.code, "noexec" in refused.stderr, refused.directory.exists()) == (2, True, False)


@pytest.mark.slow
def test_apptainer_works_without_network_namespaces_and_doctor_names_the_limit(cluster_project):
    project, rig = cluster_project, cluster_project.rig
    rig.image()
    # The limit is set in a user namespace of the test's own, and holds for all below it.
    as_the_user = f"unshare --map-user={rig.uid} --map-group={rig.gid}"
    limit = f'echo 0 > /proc/sys/user/max_net_namespaces; exec {as_the_user} "$@"'
    node = ["unshare", "--map-root-user", "sh", "-c", limit, "sh", rig.program]
    (rig.cache / "runtimes").unlink()  # so that the image is prepared there too
    app = project.software("app")

    online = rig.run(*node, *project.command(app, online=True)[0], cwd=project.folder)
    offline = rig.run(*node, *project.command(app)[0], cwd=project.folder)
    doctor = rig.run(*node, "doctor", "--json")

    assert online.code == 0, online
    assert (offline.code, "Leave out --offline" in offline.stdout) == (3, True), offline
    [check] = [each for each in json.loads(doctor.stdout)["checks"] if each["name"] == "network namespaces"]
    assert check["status"] == "problem"


def test_singularity_is_found_where_there_is_no_apptainer(cluster_project):
    """Apptainer under its other name stands in for it."""
    project, programs = cluster_project, cluster_project.folder / ".bin"
    shutil.copytree(project.rig.environment["PATH"], programs, symlinks=True)
    (programs / "apptainer").unlink()
    (programs / "singularity").symlink_to(shutil.which("apptainer", path=project.rig.environment["PATH"]))
    app = project.software("app", test='test "$GIVEN" = yes')

    result = project.build(app, "--env", "GIVEN=yes", env={"PATH": str(programs)}).assert_status("success")

    assert result.report["engine"]["name"] == "apptainer"
