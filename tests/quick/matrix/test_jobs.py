import json
import shlex
import shutil
import sys

import pytest
import yaml

from ebrig.core.host import machine
from ebrig.core.request import BuildRequest, Options
from ebrig.jobs.settings import JobTable
from ebrig.jobs.slurm import SlurmRunner, sbatch_options
from ebrig.matrix.cell import Cell, MatrixRequest
from ebrig.matrix.expansion import Matrix
from tests.support.testbed import CHECKOUT, run


@pytest.fixture
def site(here):
    shutil.copytree(CHECKOUT / "examples/site", here, dirs_exist_ok=True)


@pytest.fixture
def pipeline(ebrig, here):
    def generate(*arguments):
        printed = ebrig("ci", "gitlab", *arguments)
        assert printed.code == 0, printed
        (here / "child.yml").write_text(printed.out)
        document = yaml.safe_load(printed.out)
        names = [name for name in document if name not in ("workflow", "stages") and name[0] != "."]
        jobs = {name: document.get(document[name].get("extends"), {}) | document[name] for name in names}
        # What the schema does not check.
        assert max(map(len, jobs)) <= 255
        assert all(job["stage"] in document["stages"] and job["rules"] for job in jobs.values())
        assert not any(job.keys() & {"needs", "parallel", "services", "image"} for job in jobs.values())
        return jobs

    return generate


def test_the_example_and_its_pipeline_fit_gitlabs_schema(site, here, pipeline):
    token = 'id_tokens = { SITE_ID_TOKEN = { aud = "https://gitlab.site.example" } }'
    with (here / "ebrig.toml").open("a") as file:
        file.write(
            f"{token}\nvariables = {{ RELEASE = 8.10 }}\n"
            '[gitlab.aarch64]\ntags = ["arm"]\ntimeout = "2-01:30"\n[slurm.gpu]\npartition = "gpu"\n'
            '[[matrix.include]]\narch = "aarch64"\n[[matrix.include]]\ngpus = "all"\n'
            '[[matrix.include]]\nos = "centos-7"\neasybuild = "4.9.4"\nallow_failure = true\n'
        )

    jobs = pipeline("--optarch=native")

    run(
        sys.executable,
        "-m",
        "check_jsonschema",
        "--builtin-schema=vendor.gitlab-ci",
        "child.yml",
        ".gitlab-ci.yml",
    )
    arm, gpu, last = (
        jobs["rhel-8-aarch64-eb5.4.1"],
        jobs["rhel-8-x86_64-eb5.4.1-gpus-all"],
        jobs.pop("report"),
    )
    assert (arm["tags"], gpu["tags"]) == (["ebrig", "arm"], ["ebrig", "x86_64", "gpu"])
    assert (arm["timeout"], arm["variables"]["RELEASE"]) == ("2 days 1 hour 30 minutes", "8.10")
    assert {"--partition=gpu", "--gres=gpu:1"} < set(gpu["variables"]["SCHEDULER_PARAMETERS"].split())
    assert [name for name in jobs if "allow_failure" in jobs[name]] == ["centos-7-x86_64-eb4.9.4"]
    assert last["rules"] == [{"when": "always"}]
    for job in [*jobs.values(), last]:
        assert (
            job["id_tokens"] and job["artifacts"]["when"] == "always" and job["artifacts"]["reports"]["junit"]
        )


def test_a_thousand_cells_fit_gitlabs_limits_and_too_much_is_refused(ebrig, here, pipeline):
    releases = [f"5.{number}" for number in range(1000)]
    (here / "ebrig.toml").write_text(f'[matrix]\nos = "debian-12"\neasybuild = {json.dumps(releases)}')

    jobs = pipeline("a.eb", "--arch=x86_64")

    job = jobs[name := "debian-12-x86_64-eb5.7"]
    assert len(jobs) == 1001 and f" --out ebrig-matrix/{name} " in job["script"][0]
    assert job["artifacts"]["paths"] == ["ebrig-matrix/$CI_JOB_NAME/"]
    assert "2 MB" in ebrig("ci", "gitlab", *(f"app-{release}.eb" for release in releases)).err


def test_a_runner_of_another_architecture_arrives_at_the_same_cells(ebrig, here, pipeline, monkeypatch):
    name = 'l\'été: $(id) #1, "a".eb'
    (here / "a b.toml").write_text(
        f'[matrix]\nos = ["debian-12", "rhel-8"]\neasyconfigs = [{json.dumps(name)}]\n'
    )
    jobs = pipeline(
        here / "a b.toml", name, "--env=API_TOKEN=hunter2-hunter2", "--offline", "--", "--stop=build"
    )
    monkeypatch.setattr(machine, "architecture", lambda: "ppc64le")

    [line] = jobs.pop("report")["script"]
    words = json.loads(
        run("sh", "-c", f"{sys.executable} -c 'import json, sys; print(json.dumps(sys.argv[3:]))' {line}")
    )
    printed = ebrig(*words)

    assert words == shlex.split(line)[2:] and words[1:3] == ["a b.toml", name]
    assert "--env=API_TOKEN" in words and "hunter2" not in (here / "child.yml").read_text()
    assert printed.code == 3
    assert [
        cell["name"] for cell in json.loads((here / "ebrig-matrix/matrix.json").read_text())["cells"]
    ] == list(jobs)


def test_slurms_settings_come_from_every_file_and_the_narrowest_table_wins(here, tmp_path):
    (tmp_path / "site/ebrig").mkdir(parents=True)
    (tmp_path / "site/ebrig/ebrig.toml").write_text(
        '[slurm]\naccount = "site"\ntime = "1-12:00:00"\nmemory = "64 GB"\n'
        '[slurm.gpu]\npartition = "gpu"\n[slurm.ppc64le.gpu]\npartition = "v100"\ngpus = "v100:2"\n'
    )
    (here / "ebrig.toml").write_text('[slurm]\naccount = 1234\n[slurm.ppc64le]\npartition = "power"\n')
    matrix = Matrix(MatrixRequest())

    def options(arch, gpus):
        cell = Cell(
            name="a", axes={}, request=BuildRequest(easyconfigs=(), options=Options(arch=arch, gpus=gpus))
        )
        return set(sbatch_options(matrix.resources_of(cell, "slurm"))) - set(sbatch_options(JobTable()))

    shared = {"--account=1234", "--time=2160", "--mem=64G"}
    assert options("ppc64le", None) == {*shared, "--partition=power"}
    assert options("x86_64", "0,1,2") == {*shared, "--partition=gpu", "--gres=gpu:3"}
    assert options("ppc64le", "all") == {*shared, "--partition=v100", "--gres=gpu:v100:2"}


def test_a_job_that_slurm_has_forgotten_is_known_from_accounting_or_its_output(here, monkeypatch):
    answers = {"squeue": "1|PENDING|(Priority)\n9|RUNNING|other", "sacct": "2|CANCELLED by 1000|n1"}
    for name, answer in answers.items():
        (here / name).write_text(f"#!/bin/sh\necho '{answer}'\n")
        (here / name).chmod(0o755)
    monkeypatch.setenv("PATH", str(here))
    (here / "3").write_text(
        "slurmstepd-n1: error: *** JOB 3 ON n1 CANCELLED AT 2026-03-01T10:00:00 DUE TO TIME LIMIT ***\n"
    )

    states = SlurmRunner().poll({job: here / job for job in "1234"}, lambda: None)

    assert [states[job].name for job in "1234"] == ["pending", "cancelled", "timeout", "forgotten"]
    assert states["1"].detail == "Priority"
