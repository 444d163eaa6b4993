import json
import os
import signal
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tests.support import matrices, testbed
from tests.support.processes import wait_until
from tests.support.rigs import Result

SLURM = "--executor=slurm"
NOTE_THE_JOB = 'env | sed -n /^SLURM_/p >"$PREFIX/env"'
# ebrig as it would be on a node whose CPU has another name. All nodes here share one real CPU.
ON_ANOTHER_CPU = """
import os, archspec.cpu, ebrig.cli
name = {cpus}[os.environ["SLURMD_NODENAME"]]
archspec.cpu.host = lambda: archspec.cpu.TARGETS[name]
ebrig.cli.main()
"""


@pytest.fixture
def project(cluster_project):
    return cluster_project


def needing(*names):
    return {"dependencies": [(name, "1.0") for name in names]}


def collect(project, submitted, *more):
    result = project.ebrig("build", "--collect", "--out", submitted.directory, *more)
    return Result(result.code, result.stdout, result.stderr, submitted.directory)


def built_by(cluster, states="all"):
    return [name.removeprefix("ebrig-").partition("-1.0")[0] for name in cluster.jobs("%j", states)]


def wait_for_step(run, name):
    events = run.directory / "events" / f"{name}-1.0.jsonl"
    wait_until(lambda: events.exists() and '"step": "build"' in events.read_text(), 180)


def kinds(result):
    return [finding["kind"] for finding in result.report["findings"]]


def test_a_graph_is_built_without_its_submitter_and_only_what_failed_is_repeated(project, start_slurm):
    cluster = start_slurm(nodes=2)
    mount, waiting = project.gate()
    project.software("base", build=waiting, install=NOTE_THE_JOB)
    project.software("broken", build="false")
    project.easyconfig("top", **needing("broken"))
    project.software("app", install=NOTE_THE_JOB, **needing("base"))
    own = '[slurm.software."ap*"]\ncores = 3\nmemory = "3G"\ntime = "7m"\n'
    project.write("ebrig.toml", f'[slurm]\naccount = "apps"\n{own}')
    arguments = ["app-1.0.eb", "top-1.0.eb", SLURM, *mount, "--slurm-env", "--env=API_TOKEN=hunter2-hunter2"]

    submitted = project.build(*arguments, "--detach", "--json")

    assert (submitted.code, submitted.json["status"]) == (0, "unfinished"), submitted
    jobs = {job["name"]: job["job"] for job in submitted.json["jobs"]}
    waits = f"{jobs['app-1.0']} afterok:{jobs['base-1.0']}(unfulfilled) apps 3 3G 7:00"
    assert waits in cluster.jobs("%i %E %a %C %m %l")
    assert "--collect" in project.ebrig("report", "show", submitted.directory).stderr
    project.write("app-1.0.tar.new", "An edit after the planning.").rename(project.folder / "app-1.0.tar")
    (project.folder / "gate/open").touch()
    wait_until(lambda: not cluster.jobs(), 180)

    result = collect(project, submitted).assert_status("failed")

    expected = {"base": "built", "app": "built", "broken": "failed", "top": "skipped"}
    assert result.statuses == {f"{name}-1.0.eb": status for name, status in expected.items()}
    assert result.build("top")["reason"] == "needs broken-1.0.eb, which failed"
    assert (result.cause["easyconfig"], result.build("app")["cores"]) == (
        "broken-1.0.eb",
        min(3, os.cpu_count()),
    )
    assert f"SLURM_JOB_ID={jobs['app-1.0']}\n" in result.installed("app", "env")
    [of_a_dependency] = project.rig.cache.glob("builds/base-*/tree/software/base/1.0/env")
    assert "SLURM_" not in of_a_dependency.read_text()
    assert not [p for p in result.directory.rglob("*") if p.is_file() and b"hunter2" in p.read_bytes()]
    assert (result.directory / "work/broken-1.0/build").is_dir() and not (result.directory / "jobs").exists()

    project.software("app", install=NOTE_THE_JOB, **needing("base"))
    project.software("broken")
    before = len(built_by(cluster))
    result.code = project.build(*arguments, "--out", result.directory).code

    result.assert_status("success")
    assert built_by(cluster)[before:] == ["plan", "broken", "top"]
    assert json.loads(result.read("earlier/1/report.json"))["status"] == "failed"


def test_a_job_that_loses_its_node_runs_again_and_a_full_queue_is_respected(project, start_slurm):
    cluster = start_slurm(nodes=2)
    mount, waiting = project.gate()
    project.software("base", build=waiting)
    project.easyconfig("middle", **needing("base"))
    project.write("ebrig.toml", "[slurm]\nmax_jobs = 2\n")

    submitted = project.build(project.easyconfig("top", **needing("middle")), SLURM, *mount, "--detach")
    wait_for_step(submitted, "base")
    assert len(cluster.jobs()) <= 2
    [node] = cluster.jobs("%N", "running")
    cluster.run("scontrol", "update", f"NodeName={node}", "State=DOWN", "Reason=test")
    wait_until(lambda: cluster.jobs("%N", "running") not in ([], [node]), 90)
    (project.folder / "gate/open").touch()
    wait_until(lambda: not cluster.jobs(), 180)
    assert built_by(cluster, "completed") == ["plan", "base", "middle", "top"]

    result = collect(project, submitted).assert_status("success")

    assert kinds(result) == ["job-repeated"] and "base-1.0" in result.cause["message"]


def test_the_report_and_the_directory_are_those_of_a_local_build(project, start_slurm):
    start_slurm(nodes=2)
    project.software("base")
    name = project.software("app", **needing("base"))

    spread, local = (
        project.build(name, "--no-cache", *more).assert_status("success") for more in ([SLURM], [])
    )

    def files(result):
        paths = (path.relative_to(result.directory) for path in result.directory.glob("**/*"))
        return {path for path in paths if len(path.parts) < 3 and path.parts[:2] != ("logs", "slurm")}

    assert files(spread) == files(local)
    for section in ("system", "engine", "image", "findings", "succeeded", "total"):
        assert spread.report[section] == local.report[section]
    assert project.ebrig("export", spread.directory, "-o", "app.tar.zst").code == 0
    assert collect(project, spread).code == 0


@pytest.mark.slow
@pytest.mark.parametrize("mode", ["REQUEUE", "CANCEL"])
def test_a_preempted_job_runs_again(project, start_slurm, mode):
    cluster = start_slurm(more=f"PreemptType=preempt/partition_prio\nPreemptMode={mode}")
    mount, waiting = project.gate()
    project.software("base", build=waiting)
    submitted = project.build(project.easyconfig("top", **needing("base")), SLURM, *mount, "--detach")
    wait_for_step(submitted, "base")

    cluster.run("srun", "--partition=urgent", "--cpus-per-task=4", "true")
    (project.folder / "gate/open").touch()

    result = collect(project, submitted).assert_status("success")
    assert "preempted" in result.cause["message"]


@pytest.mark.slow
def test_a_job_at_its_limit_names_the_setting(project, start_slurm):
    polling = (
        "JobAcctGatherType=jobacct_gather/linux\nJobAcctGatherFrequency=1\nJobAcctGatherParams=OverMemoryKill"
    )
    cluster = start_slurm(nodes=2, more=polling)
    slow = project.software("slow", build="sleep 600")
    large = project.software("large", build="python3 -c 'import time; x = b\"x\" * 2**30; time.sleep(60)'")
    project.write("ebrig.toml", '[slurm]\ntime = "9m"\nmemory = "700M"\n')
    submitted = project.build(
        slow, large, project.easyconfig("top", **needing("slow")), SLURM, "--detach", "--json"
    )
    wait_for_step(submitted, "slow")
    [job] = [job["job"] for job in submitted.json["jobs"] if job["name"] == "slow-1.0"]

    cluster.run("scontrol", "update", f"JobId={job}", "EndTime=now+1")
    result = collect(project, submitted).assert_status("failed")

    advice = {finding["kind"]: finding["advice"] for finding in result.report["findings"]}
    assert "Raise time under [slurm.software.slow]" in advice["timeout"]
    assert "under [slurm.software.large]" in advice["out-of-memory"]
    assert result.build("slow")["failed_step"] == "build" and result.build("top")["status"] == "skipped"
    assert not cluster.jobs(states="pending")


@pytest.mark.slow
@pytest.mark.parametrize(("number", "jobs_left"), [(signal.SIGINT, 0), (signal.SIGHUP, 2)])
def test_an_interrupt_cancels_the_jobs_and_a_lost_connection_does_not(
    project, start_slurm, number, jobs_left
):
    cluster = start_slurm()
    project.software("base", build="sleep 600")
    name = project.easyconfig("top", **needing("base"))

    with project.building("base-1.0.eb", name, SLURM, step="build") as process:
        process.send_signal(number)
        signalled, result = time.monotonic(), process.finish()

    assert result.code == 128 + number and time.monotonic() - signalled < 10, result
    wait_until(lambda: len(cluster.jobs()) == jobs_left, 40)
    if jobs_left:
        assert "--collect" in result.stderr
        cluster.run("scancel", "--state=RUNNING")
        result = collect(project, result)
        assert result.cause["kind"] == "cancelled"
    assert result.report["status"] == "interrupted"
    assert result.statuses == {"base-1.0.eb": "interrupted", "top-1.0.eb": "skipped"}


@pytest.mark.slow
@pytest.mark.skipif(testbed.run("uname", "-m").strip() != "x86_64", reason="It names x86 CPUs.")
@pytest.mark.parametrize("placed", [False, True])
def test_the_run_is_for_the_nodes_cpu_and_an_unlike_node_is_avoided_or_named(project, start_slurm, placed):
    cluster = start_slurm(nodes=2)
    program = project.write(
        "as-node.py", ON_ANOTHER_CPU.format(cpus={"node1": "nehalem", "node2": "haswell"})
    )
    command = json.dumps([str(project.rig.program.with_name("python")), str(program)])
    place = '[slurm.software.two]\noptions = ["--nodelist=node2"]\n' * placed
    project.write("ebrig.toml", f"[slurm]\ncommand = {command}\n{place}")
    project.software("one", build="sleep 5")
    project.software("two", build="sleep 5")
    name = project.easyconfig("top", **needing("one", "two"))

    result = project.build(name, SLURM).assert_status("success")

    assert result.report["system"]["microarch"] == "nehalem"
    assert result.build("two")["microarch"] == ("haswell" if placed else "nehalem")
    assert kinds(result) == ["mixed-cpus"] * placed and (placed or cluster.jobs("%N", "failed") == ["node2"])
    cached = {build["easyconfig"] for build in project.plan(name, SLURM).json["builds"] if build["cached"]}
    assert cached == {"one-1.0.eb", *["two-1.0.eb"] * (not placed)}
    assert not any(build["cached"] for build in project.plan(name).json["builds"])


@pytest.mark.slow
def test_slurms_own_limit_on_jobs_only_delays_the_run(project, start_slurm):
    start_slurm(more="MaxJobCount=3\nMinJobAge=2")
    names = [project.easyconfig(f"part{number}") for number in range(5)]

    assert project.build(*names, SLURM).assert_status("success").report["succeeded"] == 5


@pytest.mark.slow
@pytest.mark.parametrize(
    ("settings", "words"),
    [
        ('partition = "absent"', "Invalid partition"),
        ('command = "absent"', "left no result"),
        ('partition = "short"\noptions = ["--time=90"]', "could never start (PartitionTimeLimit)"),
    ],
)
def test_wrong_settings_are_an_error_and_leave_no_job(project, start_slurm, settings, words):
    cluster = start_slurm()
    project.write("ebrig.toml", f"[slurm]\n{settings}\n")

    result = project.build(project.easyconfig("empty"), SLURM).assert_status("error")

    assert words in result.cause["message"] and not cluster.jobs(states="pending")


@pytest.mark.slow
def test_a_job_waits_for_the_one_of_its_partitions_that_will_do(project, start_slurm):
    cluster = start_slurm()
    project.write("ebrig.toml", '[slurm]\npartition = "closed,short"\noptions = ["--time=90"]\n')
    arguments, _ = project.command(project.easyconfig("empty"), SLURM)

    with ThreadPoolExecutor() as pool:
        building = pool.submit(project.ebrig, *arguments)
        wait_until(
            lambda: "(PartitionTimeLimit)" in cluster.jobs("%R", states="pending") or building.done(), 120
        )
        time.sleep(15)
        cluster.run("scontrol", "update", "PartitionName=closed", "State=UP")

    assert building.result().code == 0, building.result()


@pytest.mark.slow
def test_a_run_that_slurm_never_heard_of_is_submitted_when_it_is_collected(project, start_slurm):
    cluster = start_slurm()
    project.rig.environment["SLURM_CONF"] = str(project.write("empty.conf", ""))
    arguments, out = project.command(project.easyconfig("empty"), SLURM)

    unheard = project.ebrig(*arguments)

    assert unheard.code == 3 and not cluster.jobs()
    assert "Check that squeue works on this host. Any job that was submitted continues." in unheard.stderr
    project.rig.environment |= cluster.environment
    assert project.ebrig("build", "--collect", "--out", out, "--json").json["status"] == "success"


def test_cells_that_share_a_dependency_build_it_once(project, start_slurm):
    cluster = start_slurm(nodes=2)
    project.name_the_bases("debian-12")
    project.software("base", build="sleep 10")
    name = project.easyconfig("top", **needing("base"))
    # Two cells that differ in their axes, and not in what shapes the dependency.
    targets = ["--optarch=x86_64_v2", "--optarch=-march=x86-64-v2 -mtune=generic"]
    project.rig.give(project.folder)

    arguments = [name, "--os=debian-12", *targets, SLURM, "--split", "--out=out"]
    assert project.ebrig("matrix", *arguments, "--detach").code == 0
    result = project.ebrig("matrix", "--collect", "--out=out")

    assert result.code == 0 and list(matrices.statuses(project.folder / "out").values()) == ["success"] * 2, (
        result
    )
    assert sorted(built_by(cluster)) == ["base", "plan", "plan", "top", "top"]


@pytest.mark.slow
def test_isolate_runs_its_trials_as_jobs(project, start_slurm):
    cluster = start_slurm(nodes=2)
    project.name_the_bases("debian-12")
    name = project.software("app", build='test -z "$BAD"')
    sides = [project.build(name, *more).directory for more in ([], ["--env=BAD=1"])]

    result = project.ebrig("isolate", *sides, SLURM, "--repeat=1", "--json")

    assert [factor["name"] for factor in result.json["factors"]] == ["BAD"], result
    assert built_by(cluster).count("app") == len(result.json["trials"])


@pytest.mark.parametrize("is_watched", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_job_that_never_left_the_queue_blames_no_easyconfig(project, start_slurm, is_watched):
    cluster, app = start_slurm(), project.software("app")
    project.write("ebrig.toml", '[slurm]\noptions = ["--hold"]\n')

    result = project.build(
        app, SLURM, "--timeout=3" if is_watched else "--timeout=12", *["--detach"] * (not is_watched)
    )
    if not is_watched:
        time.sleep(3)  # the command has waited for ten seconds
        cluster.run("scontrol", "release", *cluster.jobs("%i"))
        wait_until(lambda: not cluster.jobs(), 60)
    result = result if is_watched else collect(project, result)

    assert "waiting in the queue" in result.assert_status("error").cause["message"]
    assert "FAILED" not in result.read("comment.md")
