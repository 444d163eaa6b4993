import json
import signal
import time

import pytest

from tests.support import github, matrices, testbed
from tests.support.processes import wait_until
from tests.support.projects import archive, sha256

ONE = "debian-12-x86_64-eb5.4.1"


@pytest.fixture
def cluster(start_slurm):
    return start_slurm()


@pytest.fixture
def project(cluster_project, cluster):
    cluster_project.name_the_bases("debian-12")
    return cluster_project


def without_network(project):
    """Settings that put each job into a network namespace with nothing in it."""
    words = ["unshare", "--map-current-user", "--net", str(project.rig.program)]
    return f"[slurm]\ncommand = {json.dumps(words)}\n"


def matrix(project, *arguments, **options):
    project.rig.give(project.folder)
    return project.ebrig("matrix", "--executor=slurm", *arguments, **options)


def submit_a_long_build(project, *arguments):
    mount, waiting = project.gate()
    name = project.software("slow", build=waiting)
    result = matrix(project, name, "--os=debian-12", *mount, "--detach", "--out=out", *arguments)
    assert result.code == 0, result
    wait_until(
        lambda: any("slow-1.0.eb: build" in log.read_text() for log in project.folder.glob("out/logs/*.log")),
        120,
    )


@pytest.mark.slow
def test_glibc_decides_whether_a_program_builds(project, cluster):
    resources = (
        'time = "20m"\n[slurm.x86_64]\npartition = "builds"\naccount = "apps"\ncores = 2\nmemory = "3G"\n'
    )
    matrices.add_example(project, "altstack", without_network(project) + resources)

    result = matrix(project, "--out=out")

    assert result.code == 1, result
    assert "is running (node1)" in result.stderr
    matrices.assert_glibc_decides(project.folder / "out")
    assert cluster.jobs("%u %P %a %l %C %m", "all") == [f"{testbed.USER} builds apps 20:00 2 3G"] * 2


def test_a_job_with_no_network_builds_a_pull_request_from_what_was_prepared(project, web):
    source = archive({"README": "A tool."})
    project.write("www/tool.tar", source)
    name = project.easyconfig(
        "tool",
        folder="drafts",
        easyblock="Tarball",
        source_urls=[web.url],
        sources=["tool.tar"],
        checksums=[sha256(source)],
        sanity_check_paths={"files": ["README"], "dirs": []},
    )
    repository = github.Repository(project.folder / "mirror", "easyconfigs")
    repository.commit({"README": ""})
    repository.pull_request(7, [{"t/tool/tool-1.0.eb": (project.folder / name).read_text()}])
    project.write(
        "ebrig.toml", f'offline = false\n{without_network(project)}before_script = ["mv mirror gone"]\n'
    )
    out = project.folder / "100%j, l'été: $HOME"
    secret = "--env=API_TOKEN=hunter2-hunter2"

    submitted = matrix(
        project, "--from-pr=7", "--git-mirror=mirror", "--os=debian-12", secret, "--detach", "--out", out
    )

    assert submitted.code == 0, submitted
    assert "--collect" in submitted.stdout and matrices.statuses(out) == {ONE: "pending"}
    collected = project.ebrig("matrix", "--collect", "--out", out, env={"SQUEUE_PARTITION": "closed"})
    assert (collected.code, matrices.statuses(out)) == (0, {ONE: "success"}), collected
    assert web.requests == ["/tool.tar"]
    assert "tool-1.0.eb: built" in (out / "logs" / f"{ONE}.log").read_text()
    assert not [path for path in out.rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]


@pytest.mark.slow
def test_an_interrupt_cancels_the_jobs_and_one_query_serves_for_all(project, cluster):
    project.write("ebrig.toml", '[slurm]\ncores = 4\n[slurm.gpu]\npartition = "absent"\n')
    submit = ["--optarch=native", "--optarch=GENERIC"]
    submit_a_long_build(project, *submit)
    spy = project.write(
        "bin/squeue", f'#!/bin/sh\necho >>"{project.folder}/queries"\nexec /usr/bin/squeue "$@"\n'
    )
    spy.chmod(0o755)
    path = {"PATH": f"{spy.parent}:{project.rig.environment['PATH']}"}

    with project.rig.start(
        project.rig.program, "matrix", "--collect", "--out=out", cwd=project.folder, env=path
    ) as process:
        assert any("is pending" in line for line in process.stderr)
        time.sleep(4)
        assert len((project.folder / "queries").read_text()) <= 2
        process.send_signal(signal.SIGINT)
        signalled = time.monotonic()
        process.communicate(timeout=30)

    assert process.returncode == 130 and time.monotonic() - signalled < 10
    wait_until(lambda: not cluster.jobs(), 40)
    assert project.ebrig("matrix", "--collect", "--out=out").code == 3
    assert [cause["kind"] for cause in matrices.causes(project.folder / "out")] == ["cancelled"] * 2
    assert set(matrices.statuses(project.folder / "out").values()) == {"interrupted"}

    (project.folder / "gate/open").touch()
    resumed = project.ebrig("matrix", "--resume", "--out=out", "--json")
    assert (resumed.code, resumed.json["counts"]) == (0, {"success": 2}), resumed
    assert len(cluster.jobs(states="completed")) == 2


def test_a_job_that_slurm_refuses_is_an_error(project):
    project.write("ebrig.toml", '[slurm]\npartition = "absent"\n')

    result = matrix(project, project.easyconfig("empty"), "--os=debian-12", "--no-prepare", "--out=out")

    assert result.code == 3, result
    assert "Invalid partition" in matrices.causes(project.folder / "out")[0]["message"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "status", "words"),
    [
        (["NodeName=node1", "State=DOWN", "Reason=test"], "error", "lost its node"),
        (["JobId=1", "EndTime=now+1"], "interrupted", "time limit"),
    ],
    ids=["node", "time"],
)
def test_a_job_that_is_cut_short_has_a_report_that_says_so(project, cluster, change, status, words):
    submit_a_long_build(project)

    cluster.run("scontrol", "update", *change)
    result = project.ebrig("matrix", "--collect", "--out=out")

    assert result.code == 3, result
    wait_until(lambda: not cluster.jobs(), 40)
    report = json.loads((project.folder / "out" / ONE / "report.json").read_text())
    assert report["status"] == status and words in report["findings"][0]["message"]


@pytest.mark.slow
def test_a_lost_connection_leaves_the_jobs_running(project, cluster):
    submit_a_long_build(project)

    with project.rig.start(
        project.rig.program, "matrix", "--collect", "--out=out", cwd=project.folder
    ) as process:
        assert any("is running" in line for line in process.stderr)
        process.send_signal(signal.SIGHUP)
        said = process.communicate(timeout=30)[1]

    assert (process.returncode, "The jobs continue" in said, len(cluster.jobs())) == (129, True, 1)
    (project.folder / "gate/open").touch()
    assert project.ebrig("matrix", "--collect", "--out=out").code == 0
