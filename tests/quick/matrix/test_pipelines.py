import json
import re
import shlex
import signal
import subprocess
import sys

import pytest
import yaml

from ebrig.core.plan import KeyedNode, KeyedPlan
from ebrig.core.report import Build, Finding, Report
from ebrig.core.request import BuildRequest
from ebrig.matrix.ci import splitting
from ebrig.reports import stored
from tests.support.testbed import run

CELL = "debian-12-x86_64-eb5.4.1"


def graph(needs, **changes):
    nodes = [
        KeyedNode(
            id=name, path=name, name=name, software=name, easyconfig=f"{name}.eb", key=name, dependencies=each
        )
        for name, each in needs.items()
    ]
    nodes[-1] = nodes[-1].replace(requested=True)
    return KeyedPlan(nodes=[node.replace(**changes.get(node.id, {})) for node in nodes])


@pytest.fixture
def split(ebrig, here, monkeypatch):
    """With a graph that is given, since planning needs an engine."""

    def generate(plan, *arguments, cached=()):
        parts = splitting.parts_in(BuildRequest(easyconfigs=()), plan, set(cached), set(), set())
        monkeypatch.setattr(splitting, "parts_of", lambda *_: parts)
        printed = ebrig("ci", "gitlab", "a.eb", "--os=debian-12", "--arch=x86_64", "--split", *arguments)
        assert printed.code == 0, printed
        (here / "child.yml").write_text(printed.out)
        return yaml.safe_load(printed.out)

    return generate


def needs_of(pipeline):
    jobs = {name: job for name, job in pipeline.items() if "needs" in job}
    return {
        name.removeprefix(f"{CELL}/"): [each["job"].removeprefix(f"{CELL}/") for each in job["needs"]]
        for name, job in jobs.items()
    }


def test_a_job_needs_only_the_nearest_builds_that_are_not_cached(split):
    plan = graph({"a": [], "b": ["a"], "c": ["b", "a"], "d": ["c", "a"], "e": ["d", "a"]})

    assert needs_of(split(plan, cached=["b"])) == {"a": [], "c": ["a"], "d": ["c"], "e": ["d"]}


def test_a_blocked_build_has_a_job_and_its_dependencies_have_none(split):
    blocked = {"blockers": [Finding(kind="eula", message="")]}

    assert needs_of(split(graph({"a": [], "b": ["a"], "c": ["b"]}, b=blocked))) == {"b": [], "c": ["b"]}


def test_a_part_that_needs_no_gpu_gets_none_of_the_settings_for_gpus(split, here):
    (here / "ebrig.toml").write_text('[gitlab.gpu]\nbefore_script = ["nvidia-smi"]\n')

    pipeline = split(graph({"a": []}), "--gpus=all")

    common = pipeline[pipeline[f"{CELL}-gpus-all/a"]["extends"]]
    assert "--cpu-only" in common["script"][0]
    assert (common["tags"], common.get("before_script")) == (["x86_64"], None)


def test_two_hundred_builds_fit_gitlabs_limits_and_schema(split, here):
    names = [f"library-{number}-1.0-GCCcore-12.3.0" for number in range(198)] + ["x" * 200]
    (here / "ebrig.toml").write_text('[gitlab.software.top]\ntimeout = "2d"\ntags = ["large"]\n')

    pipeline = split(graph({name: [] for name in names} | {"top": names}), "--export")

    run(sys.executable, "-m", "check_jsonschema", "--builtin-schema=vendor.gitlab-ci", "child.yml")
    needs, reached = needs_of(pipeline), ["top"]
    for name in reached:
        reached += needs[name]
    assert set(reached) == needs.keys() and len([name for name in reached if "wait" not in name]) == 200
    assert max(map(len, needs.values())) == 50 and max(map(len, pipeline)) <= 128
    assert (here / "child.yml").stat().st_size < 200_000
    assert (pipeline[f"{CELL}/top"]["timeout"], pipeline[f"{CELL}/top"]["tags"]) == (
        "2 days",
        ["x86_64", "large"],
    )


def test_a_pipeline_is_refused_for_the_memory_that_gitlab_would_count(split, here):
    def layers(count):
        """Twenty builds that need nothing, and others that need them all."""
        below = [f"library-{number}" for number in range(20)]
        above = {f"app-{number}": below for number in range(count)}
        return graph({name: [] for name in below} | above | {"top": list(above)})

    split(layers(230))
    assert (here / "child.yml").stat().st_size > 300_000
    with pytest.raises(AssertionError, match="more than the 2 MB of memory"):
        split(layers(280))


@pytest.mark.parametrize("kind", ["gitlab", "github"])
@pytest.mark.parametrize(
    ("job", "settings", "flags", "minutes"),
    [
        ("6h", "", [], 330),
        ("1h", "", [], 54),
        ("4m", "", [], 2),
        ("1h", 'timeout = "20m"', [], 20),
        ("1h", "", ["--timeout=30m"], 30),
        ("1h", "", ["--timeout=2h"], 54),
    ],
)
def test_a_build_ends_before_its_job_does(ebrig, here, monkeypatch, kind, job, settings, flags, minutes):
    (here / "ebrig.toml").write_text(f'{settings}\n[{kind}]\ntimeout = "{job}"\n')
    monkeypatch.setenv("EBRIG_TIMEOUT", "1m")  # of this host, and not of the jobs

    printed = ebrig("ci", kind, "a.eb", "--os=debian-12", *flags)

    assert re.findall(r"--timeout=(\S+)", printed.out) == [str(60 * minutes)]


def test_a_build_ends_before_the_slurm_job_that_jacamar_runs_it_in(ebrig, here):
    (here / "ebrig.toml").write_text('[slurm]\ntime = "1h"\n')

    assert "--timeout=3240" in ebrig("ci", "gitlab", "a.eb", "--os=debian-12").out


@pytest.mark.parametrize("may_fail", [False, True])
def test_a_signal_to_the_steps_shell_reaches_ebrig_and_only_a_failure_is_excused(ebrig, here, may_fail):
    (here / "run").write_text(
        '[ "$CODE" ] && exit "$CODE"\ntrap "touch reported; exit 143" INT TERM\n'
        "echo started\nfor _ in $(seq 100); do sleep 0.1; done\n"
    )
    excuse = '[matrix]\nallow_failure = [{os = "debian-12"}]\n' * may_fail
    (here / "ebrig.toml").write_text(f'{excuse}[github]\ncommand = ["sh", "run"]\n')
    job, _ = yaml.safe_load(ebrig("ci", "github", "a.eb", "--os=debian-12").out)["jobs"].values()
    [script] = [step["run"] for step in job["steps"] if step.get("name") == "Build"]

    with subprocess.Popen(["bash", "-e", "-c", script], stdout=subprocess.PIPE) as shell:
        shell.stdout.readline()
        shell.send_signal(signal.SIGTERM)

    assert shell.returncode == 143 and (here / "reported").exists()
    codes = [subprocess.call(["bash", "-e", "-c", f"export CODE={code}\n{script}"]) for code in (0, 1, 3)]
    assert [code == 0 for code in codes] == [True, may_fail, False]


def test_a_workflow_uploads_the_reports_without_looking_into_a_builds_folders(ebrig, here):
    names = ["report.json", "logs/a.log", "events/a.jsonl", "baseline/a-1.0/logs/a.log"]
    for name in [*names, "work/a/file", "trees/a/file", "baseline/a-1.0/work/a/file"]:
        (path := here / "ebrig-matrix" / CELL / name).parent.mkdir(parents=True, exist_ok=True)
        path.touch()
    (here / "ebrig-matrix" / CELL / "work/a/loop").symlink_to("loop")

    printed = ebrig("ci", "github", "a.eb", "--os=debian-12", "--baseline")

    job, _ = yaml.safe_load(printed.out)["jobs"].values()
    found = [path for pattern in job["steps"][-1]["with"]["path"].splitlines() for path in here.glob(pattern)]
    files = [file for path in found for file in (path.rglob("*") if path.is_dir() else [path])]
    assert sorted(str(file.relative_to(here / "ebrig-matrix" / CELL)) for file in files) == sorted(names)


@pytest.mark.parametrize("command", [["gitlab"], ["gitlab", "--export"], ["github"]])
def test_nothing_of_this_host_gets_into_a_pipeline(ebrig, here, tmp_path, monkeypatch, command):
    (tmp_path / "site/ebrig").mkdir(parents=True)
    (tmp_path / "site/ebrig/ebrig.toml").write_text(
        'cache_dir = "/private"\nsources = ["/private"]\n[slurm]\naccount = "private"\n'
        '[gitlab]\ntags = ["private"]\n[github]\nruns_on = ["private"]\n'
    )
    monkeypatch.setenv("EBRIG_CACHE_DIR", "/private")

    printed = ebrig("ci", *command, here / "a.eb", "--os=debian-12", "--", f"--hooks={here}/hooks.py")

    assert printed.code == 0 and "private" not in printed.out and str(tmp_path) not in printed.out, printed


@pytest.mark.parametrize("kind", ["gitlab", "github"])
def test_a_variable_for_an_axis_reaches_the_jobs_as_an_option(ebrig, here, monkeypatch, kind):
    monkeypatch.setenv("EBRIG_OS", "debian-12")

    from_variable = ebrig("ci", kind, here / "a.eb")
    monkeypatch.delenv("EBRIG_OS")

    assert "--os=debian-12" in from_variable.out
    assert from_variable.out == ebrig("ci", kind, here / "a.eb", "--os=debian-12").out


def test_a_workflow_fits_the_schema_and_keeps_text_as_text(ebrig, here):
    name = "${{ secrets.A }} $(id) 'x'.eb"
    printed = ebrig(
        "ci", "github", name, "--os=debian-12", "--os=rhel-8", "--push", "--env=API_TOKEN=hunter2-hunter2"
    )
    (here / "workflow.yml").write_text(printed.out)

    run(sys.executable, "-m", "check_jsonschema", "--builtin-schema=vendor.github-workflows", "workflow.yml")
    *cells, report = yaml.safe_load(printed.out)["jobs"].values()
    [build] = [step for step in cells[0]["steps"] if step.get("name") == "Build"]
    assert shlex.split(build["run"].replace("${{ '${{' }}", "${{").splitlines()[-1])[3] == name
    assert "--push" not in build["run"] and "hunter2" not in printed.out and len(report["needs"]) == 2
    assert all("'pull_request'" in value for value in build["env"].values() if "secrets." in value)


@pytest.mark.parametrize(
    ("reports", "status", "expected"),
    [
        ({"b": "built", "c": "built"}, "success", ["cached", "built", "built"]),
        ({"b": "failed"}, "failed", ["cached", "failed", "skipped"]),
        ({"b": "built"}, "error", ["cached", "built", "skipped"]),
    ],
)
def test_a_part_that_left_no_report_is_never_taken_for_cached(ebrig, here, reports, status, expected):
    whole = graph({"a": [], "b": ["a"], "c": ["b"]})
    for name, outcome in reports.items():
        (folder := here / "out/parts" / CELL / name).mkdir(parents=True)
        nodes = whole.nodes[: whole.positions[name] + 1]
        builds = [
            Build(easyconfig=node.easyconfig, status=outcome if node.id == name else "cached")
            for node in nodes
        ]
        stored.save(
            Report(
                status="failed" if outcome == "failed" else "success", succeeded=0, total=1, builds=builds
            ),
            folder,
        )
        (folder / "plan.json").write_text(KeyedPlan(nodes=nodes).model_dump_json())
        (folder / "whole-plan.json").write_text(whole.model_dump_json())
        (folder / "request.json").write_text("{}")
    parts = [f"--part={CELL}/{name}" for name in "bc"]

    printed = ebrig(
        "matrix", "c.eb", "--os=debian-12", "--arch=x86_64", "--collect", *parts, "--out=out", "--json"
    )

    [cell] = json.loads(printed.out)["cells"]
    assert (cell["status"], [build["status"] for build in cell["builds"]]) == (status, expected)


@pytest.mark.parametrize("system", ["gitlab", "github"])
def test_a_password_in_an_address_is_not_printed(ebrig, system):
    printed = ebrig(
        "ci", system, "a.eb", "--os=debian-12", "--", "--extra-source-urls=https://me:hunter22@host/a"
    )

    assert (printed.code, "hunter22" in printed.out + printed.err) == (2, False)
