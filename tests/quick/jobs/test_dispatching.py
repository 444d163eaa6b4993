"""The dispatcher against a model of a batch system, for the orders of events that a real one rarely shows."""

import tempfile
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import given, settings, strategies

from ebrig.builds.cluster.resources import Estimator, with_gpu_choice
from ebrig.core.errors import HostError
from ebrig.core.plan import BuildPlan, KeyedNode
from ebrig.core.report import Build
from ebrig.core.request import BuildRequest, Options
from ebrig.core.settings.job_tables import JobSettings
from ebrig.core.settings.toml import TomlFile
from ebrig.jobs import dispatcher
from ebrig.jobs.graph import GraphRecord, JobGraph
from ebrig.jobs.job import Job, JobResult
from ebrig.jobs.runner import JobState, Launch, QueueIsFull, Runner
from ebrig.jobs.settings import JobTable, Resources
from ebrig.jobs.slurm import SlurmRunner, sbatch_options

SMALL, LARGE = (Resources(time=f"{n}m", memory=f"{n}G") for n in (1, 2))
REQUEST = BuildRequest(easyconfigs=())


def job_for(name, needs=(), part="build"):
    return Job(name=name, request=REQUEST, part=part, needs=list(needs), resources=SMALL, generous=LARGE)


@dataclass
class Queued:
    launch: Launch
    state: str = "pending"


class BatchSystem(Runner):
    job_noun = "Job"

    def __init__(self, graph, needs, site_limit):
        self.graph, self.needs, self.site_limit, self.jobs, self.passed = graph, needs, site_limit, {}, []

    def queued(self):
        return {number: job for number, job in self.jobs.items() if job.state == "pending"}

    def submit(self, launch):
        if len(self.queued()) >= self.site_limit:
            raise QueueIsFull("Full.")
        self.jobs[number := str(len(self.jobs) + 1)] = Queued(launch)
        return number

    def poll(self, *_):
        return {number: JobState(job.state) for number, job in self.jobs.items()}

    def cancel(self, numbers, _):
        for number in numbers:
            self.jobs[number].state = "cancelled"
        return True

    def own_job(self):
        return "", 0

    def run_one(self, pick, fates):
        for job in self.queued().values():
            if any(self.jobs[each].state not in ("pending", "completed") for each in job.launch.after):
                job.state = "cancelled"
        queued = self.queued().items()
        if ready := [
            (n, j) for n, j in queued if all(self.jobs[each].state == "completed" for each in j.launch.after)
        ]:
            number, job = ready[pick % len(ready)]
            job.launch.output.touch()
            job.state = fates[name := job.launch.words[-1]].pop(0)
            if job.state in ("completed", "failed"):
                then = [job_for(*each) for each in self.needs.items() if name == "plan"]
                self.graph.save_result(
                    name, JobResult(job=number, passed=job.state == "completed", then=then)
                )
                self.passed += [name] * (job.state == "completed")


@strategies.composite
def graphs(draw):
    names = [f"b{number}" for number in range(draw(strategies.integers(1, 8)))]
    needs = {
        name: [each for each in names[:n] if draw(strategies.booleans())] for n, name in enumerate(names)
    }
    mishaps = strategies.lists(
        strategies.sampled_from(["node-lost", "preempted", "timeout"]), max_size=3, unique=True
    )
    ending = strategies.sampled_from(["completed"] * 4 + ["failed"])
    return needs, {name: [*draw(mishaps), draw(ending)] for name in names} | {"plan": ["completed"]}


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
            {"completed": "passed", "failed": "failed"}[fates[name][-1]] if is_possible else "skipped"
        )

    with tempfile.TemporaryDirectory() as folder:
        record = GraphRecord(executor="local", logs=Path(folder), max_jobs=max_jobs)
        graph = JobGraph.create(Path(folder, "jobs"), record)
        slurm = graph.runner = BatchSystem(graph, needs, site_limit)
        dispatcher.add(graph, [job_for("plan", part="plan")], lambda: None)
        for _ in range(200):
            [ledger], _ = dispatcher.advance([graph], lambda: None)
            assert len(slurm.queued()) <= (max_jobs or 99)
            if not ledger.is_open:
                break
            for _ in range(random.randint(1, 3)):  # nobody may be watching for a while
                slurm.run_one(random.randrange(8), fates)

    assert {name: ledger.entries[name].state for name in needs} == expected and not slurm.queued()
    assert all(set(needs[name]) <= set(slurm.passed[:n]) for n, name in enumerate(slurm.passed) if n)


SINFO = "small|main*|16|32000|10:00:00|\nlarge|main*|64|256000|10:00:00|\ngpu|gpu|4|64000|infinite|"
BUSY = {"seconds": 1200, "cores": 4, "cpu_seconds": 4000, "largest_process_mib": 400}


@pytest.fixture
def program(here, monkeypatch):
    """Writes a script that stands in for one of Slurm's commands."""
    monkeypatch.setenv("PATH", str(here))

    def write(name, script):
        (here / name).write_text(f"#!/bin/sh\n{script}\n")
        (here / name).chmod(0o755)

    write("sinfo", f"echo '{SINFO}'")
    return write


def asked_for(options, settings, node, earlier=None):
    estimator = Estimator(options, settings, SlurmRunner(), lambda: None)
    job = estimator.with_resources(job_for("app"), node, earlier)
    return sbatch_options(Job.model_validate_json(job.model_dump_json()).resources)


def tables(here, text):
    (here / "ebrig.toml").write_text(text)
    return JobSettings("slurm", JobTable, [TomlFile.read(here / "ebrig.toml")])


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
def test_a_job_asks_for_what_its_build_needs(here, program, text, earlier, expected):
    build = earlier and Build(easyconfig="app.eb", status="built", **earlier)

    asked = asked_for(Options(), tables(here, text), KeyedNode(id="", path="", software="app"), build)

    assert " ".join(asked[2:]) == expected


def test_only_software_that_uses_a_gpu_waits_for_one(here, program):
    settings = tables(here, '[slurm.gpu]\npartition = "gpu"\n[slurm.software.CUDA]\ngpus = 0')
    options, uses = Options(gpus="all"), {"zlib": False, "CUDA": True, "PyTorch": True}
    graph = [
        KeyedNode(id=name, path="", software=name, uses_gpus=uses[name], requested=True) for name in uses
    ]

    plan = with_gpu_choice(BuildPlan(nodes=graph), options, settings)

    asked = [asked_for(options, settings, node) for node in plan.nodes]
    assert [{"--gres=gpu:1", "--partition=gpu"} <= set(each) for each in asked] == [False, False, True]
    assert with_gpu_choice(BuildPlan(nodes=graph[:1]), options, settings).nodes[0].uses_gpus


def test_jobs_on_another_cluster_are_asked_for_there_and_a_limit_is_told_from_a_mistake(here, program):
    program("sbatch", 'case $3 in -M*) echo "7;far" ;; *) echo "sbatch: error: $3" >&2; exit 1 ;; esac')
    program("squeue", 'case $* in *--clusters=far*) echo "7|RUNNING|n1|name" ;; esac')
    slurm = SlurmRunner()

    def submit(option):
        return slurm.submit(
            Launch("a", [], Resources(options=[option]), here / "out", here, {"PATH": str(here)}, {})
        )

    assert slurm.poll({submit("-Mfar"): here / "out"}, lambda: None)["7;far"].name == "running"
    with pytest.raises(QueueIsFull):
        submit("--QOSMaxSubmitJobPerUserLimit")
    with pytest.raises(HostError) as refusal:
        submit("--invalid")
    assert not isinstance(refusal.value, QueueIsFull)


def test_a_job_keeps_its_whole_request_and_none_of_its_secrets(here, monkeypatch):
    options = Options(env=["API_TOKEN=hunter2-hunter2"], proxy="http://name:hunter3@proxy", fetched_since=7)
    request = BuildRequest(easyconfigs=("a.eb",), options=options, afresh=("key",), current_folder=here)
    graph = JobGraph.create(here / "jobs", GraphRecord(executor="local", logs=here))

    dispatcher.add(graph, [Job(name="a", request=request)], lambda: None)

    elsewhere = JobGraph(here / "jobs", graph.environment_of(graph.job("a")))
    assert dict(elsewhere.job("a").request.options) == dict(options)
    assert (elsewhere.job("a").request.afresh, elsewhere.job("a").request.current_folder) == (("key",), here)
    assert not any(b"hunter" in path.read_bytes() for path in here.rglob("*.json"))
