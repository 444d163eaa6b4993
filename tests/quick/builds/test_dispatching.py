"""The dispatcher against a model of Slurm, for the orders of events that a real one rarely shows."""

import tempfile
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path
from unittest import mock

import pytest
from hypothesis import given, settings, strategies

from ebrig.builds.cluster import dispatcher
from ebrig.builds.cluster.records import Allocation, JobPlan, JobResult, PlannedRun, Submission
from ebrig.builds.cluster.resources import Resources, with_gpu_choice
from ebrig.builds.cluster.submitted_run import SubmittedRun
from ebrig.core.plan import BuildPlan, KeyedNode, KeyedPlan
from ebrig.core.report import Build, Report
from ebrig.core.request import BuildRequest, Options
from ebrig.core.settings.job_tables import JobSettings
from ebrig.core.settings.toml import TomlFile
from ebrig.slurm import nodes, queue
from ebrig.slurm.job_settings import SlurmJob

SMALL, LARGE = (Allocation(options=[], minutes=n, memory_mib=n, parallel=1) for n in (1, 2))


def job_plan(name, needs=()):
    return JobPlan(
        name=name, software=name, needs=list(needs), first=SMALL, generous=LARGE, command=("ebrig",)
    )


def submitted(folder, needs, max_jobs):
    (folder / "logs").mkdir()
    unused = dict.fromkeys(["current_folder", "theirs", "earlier_image"])
    submission = Submission(
        **unused,
        **dict.fromkeys(["as_given", "last_resort", "passed_keys", "tables"], ()),
        request=BuildRequest(easyconfigs=(), options=Options(cache_dir=folder / "cache")),
        only_plans=False,
        max_jobs=max_jobs,
        planning=job_plan("plan"),
        folder=folder,
        variables={},
        time=datetime.now(UTC),
    )
    run = SubmittedRun.create(folder, submission, {"PATH": ""})
    planned = PlannedRun(
        **{name: {} for name in ("shared_inputs", "derived_images", "image_of")},
        **{name: [] for name in ("input_folders", "last_folders", "cpu_features")},
        outline=Report(status="error", succeeded=0, total=0),
        plan=KeyedPlan(),
        node_name="",
        jobs=[job_plan(*each) for each in needs.items()],
    )
    run.save_planned(planned)
    return run


@dataclass
class Job:
    name: str
    after: list[str]
    output: Path
    state: str = "PENDING"
    detail: str = ""


class Slurm:
    def __init__(self, run, site_limit):
        self.run, self.site_limit, self.jobs, self.passed = run, site_limit, {}, []

    def queued(self):
        return {number: job for number, job in self.jobs.items() if job.state == "PENDING"}

    def submit(self, script, options, output, *_):
        if len(self.queued()) >= self.site_limit:
            raise queue.QueueIsFull("Full.")
        after = [each.split(":")[1:] for each in options if each.startswith("--dependency")]
        self.jobs[number := str(len(self.jobs) + 1)] = Job(output.stem, after[0] if after else [], output)
        return number

    def states(self, *_):
        return {number: queue.JobState(job.state, job.detail) for number, job in self.jobs.items()}

    def cancel(self, numbers):
        for number in numbers:
            self.jobs[number].state = "CANCELLED"
        return True

    def run_one(self, pick, fates):
        for job in self.queued().values():
            if any(self.jobs[each].state not in ("PENDING", "COMPLETED") for each in job.after):
                job.state, job.detail = "CANCELLED", "DependencyNeverSatisfied"
        queued = self.queued().items()
        if ready := [
            (n, j) for n, j in queued if all(self.jobs[each].state == "COMPLETED" for each in j.after)
        ]:
            number, job = ready[pick % len(ready)]
            job.output.touch()
            job.state = fates[job.name].pop(0)
            if job.state in ("COMPLETED", "FAILED"):
                self.run.save_result(job.name, JobResult(job=number, passed=job.state == "COMPLETED"))
                self.passed += [job.name] * (job.state == "COMPLETED")


@strategies.composite
def graphs(draw):
    names = [f"b{number}" for number in range(draw(strategies.integers(1, 8)))]
    needs = {
        name: [each for each in names[:n] if draw(strategies.booleans())] for n, name in enumerate(names)
    }
    mishaps = strategies.lists(
        strategies.sampled_from(["NODE_FAIL", "PREEMPTED", "TIMEOUT"]), max_size=3, unique=True
    )
    ending = strategies.sampled_from(["COMPLETED"] * 4 + ["FAILED"])
    return needs, {name: [*draw(mishaps), draw(ending)] for name in names} | {"plan": ["COMPLETED"]}


@settings(max_examples=60, deadline=None)
@given(
    graphs(), strategies.sampled_from([None, 1, 3]), strategies.sampled_from([2, 99]), strategies.randoms()
)
def test_whatever_happens_each_build_follows_its_dependencies_and_no_job_is_left(
    graph, max_jobs, site_limit, random
):
    needs, fates = graph
    expected = {}
    for name in needs:
        is_possible = all(expected[each] == "passed" for each in needs[name])
        expected[name] = (
            {"COMPLETED": "passed", "FAILED": "failed"}[fates[name][-1]] if is_possible else "skipped"
        )

    with tempfile.TemporaryDirectory() as folder:
        slurm = Slurm(run := submitted(Path(folder), needs, max_jobs), site_limit)
        with mock.patch.multiple(queue, submit=slurm.submit, states=slurm.states, cancel=slurm.cancel):
            for _ in range(200):
                [ledger], _ = dispatcher.advance([run], lambda: None)
                assert len(slurm.queued()) <= (max_jobs or 99)
                if not ledger.is_open:
                    break
                for _ in range(random.randint(1, 3)):  # nobody may be watching for a while
                    slurm.run_one(random.randrange(8), fates)

    assert {name: ledger.entries[name].state for name in needs} == expected and not slurm.queued()
    assert all(set(needs[name]) <= set(slurm.passed[:n]) for n, name in enumerate(slurm.passed) if n)


NODES = [
    nodes.Node("small", "main", True, 16, 32000, 600, ""),
    nodes.Node("large", "main", True, 64, 256000, 600, ""),
    nodes.Node("gpu", "gpu", False, 4, 64000, None, ""),
]
BUSY = {"seconds": 1200, "cores": 4, "cpu_seconds": 4000, "largest_process_mib": 400}


def tables(here, text):
    (here / "ebrig.toml").write_text(text)
    return JobSettings("slurm", SlurmJob, [TomlFile.read(here / "ebrig.toml")])


@pytest.mark.parametrize(
    ("text", "earlier", "expected"),
    [
        ("", None, "--time=240 --cpus-per-task=8 --mem=16000M"),
        ("", BUSY, "--time=50 --cpus-per-task=8 --mem=5024M"),
        ("", BUSY | {"seconds": 20, "cpu_seconds": 30}, "--time=13 --cpus-per-task=1 --mem=1524M"),
        ("", BUSY | {"cpu_seconds": 1300}, "--time=64 --cpus-per-task=3 --mem=2524M"),
        ('[slurm]\ntime = "2d"\ncores = 99\nmemory = "8G"', None, "--time=600 --cpus-per-task=64 --mem=8G"),
        ('[slurm]\ntime = "30m"\ncores = 2', BUSY, "--time=30 --cpus-per-task=2 --mem=2024M"),
        ('[slurm.software.APP]\ntime = "5h"\nmemory = "9G"', BUSY, "--time=300 --cpus-per-task=8 --mem=9G"),
        ('[slurm]\noptions = ["--mem-per-cpu=1G"]', None, "--time=240 --cpus-per-task=8 --mem-per-cpu=1G"),
    ],
)
def test_a_job_asks_for_what_its_build_needs(here, text, earlier, expected):
    build = earlier and Build(easyconfig="app.eb", status="built", **earlier)

    job = Resources(Options(), tables(here, text), NODES).for_build(
        KeyedNode(id="", path="", software="app"), build
    )

    assert " ".join(job.first.options[2:]) == expected


def test_only_software_that_uses_a_gpu_waits_for_one(here):
    settings = tables(here, '[slurm.gpu]\npartition = "gpu"\n[slurm.software.CUDA]\ngpus = 0')
    options, uses = Options(gpus="all"), {"zlib": False, "CUDA": True, "PyTorch": True}
    graph = [
        KeyedNode(id=name, path="", software=name, uses_gpus=uses[name], requested=True) for name in uses
    ]

    plan = with_gpu_choice(BuildPlan(nodes=graph), options, settings)

    asked = [Resources(options, settings, NODES).for_build(node, None).first.options for node in plan.nodes]
    assert [{"--gres=gpu:1", "--partition=gpu"} <= set(each) for each in asked] == [False, False, True]
    assert with_gpu_choice(BuildPlan(nodes=graph[:1]), options, settings).nodes[0].uses_gpus


def test_jobs_on_another_cluster_are_asked_for_there_and_a_limit_is_told_from_a_mistake(here, monkeypatch):
    programs = {
        "sbatch": 'case $1 in -M*) echo "7;far" ;; *) echo "sbatch: error: $1" >&2; exit 1 ;; esac',
        "squeue": 'case $* in *--clusters=far*) echo "7|RUNNING|n1|name" ;; esac',
    }
    for name, script in programs.items():
        (here / name).write_text(f"#!/bin/sh\n{script}\n")
        (here / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(here))

    def submit(option):
        return queue.submit("", [option], here / "out", {"PATH": str(here)})

    assert queue.states({submit("-Mfar"): here / "out"}, lambda: None)["7;far"].name == "RUNNING"
    with pytest.raises(queue.QueueIsFull):
        submit("QOSMaxSubmitJobPerUserLimit")
    with pytest.raises(queue.HostError) as refusal:
        submit("Invalid account")
    assert not isinstance(refusal.value, queue.QueueIsFull)
