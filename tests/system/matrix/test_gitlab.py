import re
import shutil
from pathlib import Path

import pytest
import yaml

from tests.support import matrices, testbed


@pytest.fixture
def project(project):
    """Its rig has ebrig and Node on PATH, as a shell runner would."""
    rig = project.rig
    rig.environment["PATH"] = (
        f"{rig.program.parent}:{rig.environment['PATH']}:{Path(shutil.which('node')).parent}"
    )
    return project


def commit(project):
    project.write(".git/info/exclude", "/.cache-*\n/.site\n/.gitlab-ci-local\n")
    project.rig.give(project.folder)
    git = ["git", "-c", "user.name=test", "-c", "user.email=test@example.org"]
    for words in (["init"], ["add", "--all"], ["commit", "--message=Change"], ["rev-parse", "HEAD"]):
        result = project.rig.run(*git, *words, cwd=project.folder)
        assert result.code == 0, result
    return result.stdout.strip()


def run_pipeline(project, text, *jobs, **variables):
    """Each job runs in a copy of the tracked files, and gets only the artifacts of those before it."""
    project.write("pipeline.yml", text)
    program = testbed.TESTBED / "gitlab-ci-local/node_modules/.bin/gitlab-ci-local"
    options = ["--file=pipeline.yml", "--shell-isolation", "--force-shell-executor"]
    options += [f"--variable={name}={value}" for name, value in variables.items()]
    return project.rig.run(program, *jobs, *options, cwd=project.folder)


@pytest.mark.slow
def test_glibc_decides_whether_m4_builds(project):
    matrices.add_example(
        project, "m4", f'[gitlab]\ncache_dir = "{project.rig.cache}"\nbefore_script = ["echo Loaded"]\n'
    )
    commit(project)

    result = run_pipeline(project, project.ebrig("ci", "gitlab").stdout)

    assert result.code == 1 and "Loaded" in result.stdout, result
    artifacts = project.folder / ".gitlab-ci-local/artifacts/report/ebrig-matrix"
    matrices.assert_glibc_decides(artifacts, "c-stack.c:55")
    failed = artifacts / "debian-12-x86_64-eb4.9.4"
    assert (failed / "logs/M4-1.4.18.log").exists()
    assert not [path for path in failed.glob("work/**/*") if path.is_file()]


def test_the_sites_example_builds_what_a_merge_request_changes(project):
    shutil.copytree(testbed.CHECKOUT / "examples/site", project.folder, dirs_exist_ok=True)
    project.name_the_bases("debian-12")
    project.software("untouched", folder="easyconfigs/u/untouched", build="false")
    base = commit(project)
    with (project.folder / "easyconfigs/n/nodeinfo/nodeinfo.c").open("a") as source:
        source.write("/* Changed. */\n")
    commit(project)
    request = {"CI_PIPELINE_SOURCE": "merge_request_event", "CI_MERGE_REQUEST_DIFF_BASE_SHA": base}

    parent = run_pipeline(project, (project.folder / ".gitlab-ci.yml").read_text(), "plan", **request)

    assert parent.code == 0, parent
    child = yaml.safe_load((project.folder / "matrix.yml").read_text())
    runnable, absent = "debian-12-x86_64-eb5.4.1", "debian-12-aarch64-eb5.4.1"
    assert absent in child
    # The other runners never take their jobs.
    child = {key: child[key] for key in ("workflow", "stages", runnable, "report")}
    variables = {"CI_PIPELINE_SOURCE": "parent_pipeline", "EBRIG_CACHE_DIR": project.rig.cache}

    result = run_pipeline(project, yaml.safe_dump(child), **variables)

    assert result.code == 1, result
    cells = matrices.merged(project.folder / "ebrig-matrix")["cells"]
    assert {cell["name"]: cell["status"] for cell in cells if cell["status"] != "not-run"} == {
        runnable: "success"
    }
    assert len(cells) == 7
    assert {build["easyconfig"] for cell in cells for build in cell["builds"]} == {"nodeinfo-1.0.eb"}


def test_the_parent_triggers_a_child_that_fails_with_its_cell(project):
    shutil.copytree(testbed.CHECKOUT / "examples/site", project.folder, dirs_exist_ok=True)
    project.name_the_bases("debian-12")
    base = commit(project)
    project.write("easyconfigs/n/nodeinfo/nodeinfo.c", "no C\n")
    commit(project)
    request = {"CI_PIPELINE_SOURCE": "merge_request_event", "CI_MERGE_REQUEST_DIFF_BASE_SHA": base}
    one_cell = {"EBRIG_OS": "debian-12", "EBRIG_ARCH": "x86_64"}

    result = run_pipeline(project, (project.folder / ".gitlab-ci.yml").read_text(), **request, **one_cell)

    # gitlab-ci-local passes every trigger job, whatever its strategy.
    assert re.search(r"\[matrix\] -> report +finished.* FAIL 1", result.stdout + result.stderr), result
    parent = yaml.safe_load((project.folder / ".gitlab-ci.yml").read_text())
    assert parent["matrix"]["trigger"]["strategy"] == "depend"
    assert matrices.statuses(project.folder / "ebrig-matrix") == {"debian-12-x86_64-eb5.4.1": "failed"}
