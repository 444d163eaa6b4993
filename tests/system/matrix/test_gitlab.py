import http.server
import json
import shutil
from pathlib import Path

import pytest
import yaml

from tests.support import matrices, remotes, testbed
from tests.support.projects import SYSTEM

ONE = "debian-12-x86_64-eb5.4.1-x86_64_v3"


@pytest.fixture
def project(project):
    """Its rig has ebrig and Node on PATH, as a shell runner would."""
    rig = project.rig
    rig.environment["PATH"] = (
        f"{rig.program.parent}:{rig.environment['PATH']}:{Path(shutil.which('node')).parent}"
    )
    return project


def run_pipeline(project, text, *jobs, **variables):
    """Each job runs in a copy of the tracked files, and gets only the artifacts of those before it."""
    project.write("pipeline.yml", text)
    program = testbed.TESTBED / "gitlab-ci-local/node_modules/.bin/gitlab-ci-local"
    options = ["--file=pipeline.yml", "--shell-isolation", "--force-shell-executor"]
    # As the project's variables, which a child pipeline gets too.
    typed = {name: {"type": "variable", "values": {"*": str(value)}} for name, value in variables.items()}
    project.write(".gitlab-ci-local-variables.yml", yaml.safe_dump(typed))
    return project.rig.run(program, *jobs, *options, cwd=project.folder)


@pytest.fixture
def site(project):
    """The example with one system, a registry that wants the job's token, and runners that keep no build."""
    shutil.copytree(testbed.CHECKOUT / "examples/site", project.folder, dirs_exist_ok=True)
    project.name_the_bases("debian-12")
    fresh = f'export EBRIG_CACHE_DIR="$(mktemp -d -p {project.rig.cache.parent})"'
    links = f'ln -s {project.rig.cache}/{{easybuild,runtimes,digests}} "$EBRIG_CACHE_DIR"'
    with (project.folder / "ebrig.toml").open("a") as file:
        file.write(f"before_script = {json.dumps([fresh, links])}\n")
    with remotes.registry(project.folder / ".cache-registry", "password") as address:
        yield {
            "EBRIG_OS": "debian-12",
            "EBRIG_CACHE_DIR": project.rig.cache,  # of the job that plans
            "CI_REGISTRY": address,
            "CI_REGISTRY_IMAGE": f"{address}/site/software",
            "CI_REGISTRY_USER": remotes.USER,
            "CI_REGISTRY_PASSWORD": remotes.PASSWORD,
        }


def run_site(project, **variables):
    """Returns the jobs of the child pipeline, and the statuses of the builds."""
    shutil.rmtree(project.folder / "ebrig-matrix", ignore_errors=True)
    result = run_pipeline(project, (project.folder / ".gitlab-ci.yml").read_text(), **variables)
    assert (project.folder / "matrix.yml").exists(), result
    text = (project.folder / "matrix.yml").read_text()
    # Unlike GitLab, gitlab-ci-local starts no later stage once a job has been skipped.
    for name in () if (project.folder / "ebrig-matrix/matrix.json").exists() else ("report", f"export/{ONE}"):
        result = run_pipeline(project, text, name, **variables)
    assert str(project.rig.cache) + '"' not in text
    jobs = [name.removeprefix(f"{ONE}/") for name in yaml.safe_load(text) if name.startswith(ONE)]
    [cell] = matrices.merged(project.folder / "ebrig-matrix")["cells"]
    return jobs, {build["easyconfig"]: build["status"] for build in cell["builds"]}, result


@pytest.mark.slow
def test_glibc_decides_whether_m4_builds(project):
    matrices.add_example(
        project, "m4", f'[gitlab]\ncache_dir = "{project.rig.cache}"\nbefore_script = ["echo Loaded"]\n'
    )
    project.commit()

    result = run_pipeline(project, project.ebrig("ci", "gitlab").stdout)

    assert result.code == 1 and "Loaded" in result.stdout, result
    artifacts = project.folder / ".gitlab-ci-local/artifacts/report/ebrig-matrix"
    matrices.assert_glibc_decides(artifacts, "c-stack.c:55")
    failed = artifacts / "debian-12-x86_64-eb4.9.4"
    assert (failed / "logs/M4-1.4.18.log").exists()
    assert not [path for path in failed.glob("work/**/*") if path.is_file()]


def test_a_merge_request_builds_what_changed_and_its_dependants_as_jobs(project, site):
    project.software("untouched", folder="easyconfigs/u/untouched", build="false")
    base = project.commit()
    with (project.folder / "easyconfigs/n/nodeinfo/nodeinfo.c").open("a") as source:
        source.write("/* Changed. */\n")
    project.commit()
    request = {"CI_PIPELINE_SOURCE": "merge_request_event", "CI_MERGE_REQUEST_DIFF_BASE_SHA": base}
    ready = {"EBRIG_IMAGE": project.rig.image()["reference"]}  # it does not travel, which saves a minute

    jobs, statuses, result = run_site(project, **site, **request, **ready)

    assert jobs == ["nodeinfo-1.0", "welcome-1.0"], result
    assert statuses == {"nodeinfo-1.0.eb": "built", "welcome-1.0.eb": "built"}, result
    part = json.loads((project.folder / f"ebrig-matrix/parts/{ONE}/welcome-1.0/report.json").read_text())
    assert part["builds"][0]["origin"] == f"oci://{site['CI_REGISTRY_IMAGE']}/review"
    assert (project.folder / f"ebrig-matrix/{ONE}/logs/nodeinfo-1.0.log").exists()


@pytest.mark.slow
def test_main_fills_the_cache_and_publishes_what_passed(project, site):
    uploads = {}

    class Packages(http.server.BaseHTTPRequestHandler):
        def do_PUT(self):
            uploads[self.path] = self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(201)
            self.end_headers()

    project.software("broken", folder="easyconfigs/b/broken", build="false")
    project.easyconfig("above", folder="easyconfigs/a/above", dependencies=[("broken", "1.0")])
    key, _ = remotes.key_pair(project.folder / ".site/key")
    project.commit()
    main = {"CI_COMMIT_BRANCH": "main", "CI_DEFAULT_BRANCH": "main", "EBRIG_SIGN_KEY": key, **site}

    with remotes.serving(Packages) as address:
        jobs, statuses, result = run_site(project, **main, CI_API_V4_URL=f"http://{address}")

        expected = {"broken": "failed", "above": "skipped", "nodeinfo": "built", "welcome": "built"}
        assert statuses == {f"{name}-1.0.eb": status for name, status in expected.items()}, result
        [(path, bundle)] = uploads.items()
        assert path.endswith(f"/{ONE}.tar.zst") and "/packages/generic/stack/" in path
        project.write(".site/bundle.tar.zst", bundle)
        assert project.ebrig("verify", ".site/bundle.tar.zst", "--json").json["succeeded"] == 2

        project.software("broken", folder="easyconfigs/b/broken")
        project.commit()
        jobs, statuses, result = run_site(project, **main, CI_API_V4_URL=f"http://{address}")

    assert jobs == ["broken-1.0", "above-1.0"], result
    assert sorted(statuses.values()) == ["built", "built", "cached", "cached"]
    # gitlab-ci-local passes every trigger job, whatever its strategy.
    parent = yaml.safe_load((project.folder / ".gitlab-ci.yml").read_text())
    assert parent["matrix"]["trigger"]["strategy"] == "depend"


@pytest.mark.slow
def test_a_cell_that_may_fail_does_not_repeat_its_failure(project, site):
    project.write("ebrig.toml", "[matrix]\nallow_failure = true\n")
    project.software("broken", build="false")
    name = project.easyconfig("above", dependencies=[("broken", "1.0")])
    project.commit()
    printed = project.ebrig("ci", "gitlab", name, "--os=debian-12", "--split", "--trust=any")

    result = run_pipeline(project, printed.stdout, **site)

    assert result.code == 0, result
    [cell] = matrices.merged(project.folder / "ebrig-matrix")["cells"]
    assert [build["status"] for build in cell["builds"]] == ["failed", "skipped"]
    assert not list(project.folder.glob("ebrig-matrix/parts/*/above-1.0/logs/broken*"))


def test_the_planned_graph_tells_what_needs_a_changed_or_deleted_easyconfig(project):
    project.name_the_bases("debian-12")
    core = {"name": "GCCcore", "version": "1.0"}
    project.easyconfig("GCCcore", folder="e")
    for toolchain in (SYSTEM, core):
        project.easyconfig("lib", folder="e", toolchain=toolchain)
    project.easyconfig("near", folder="e", toolchain=core, dependencies=[("lib", "1.0")])
    project.easyconfig("user", folder="e", dependencies=[("lib", "1.0")])
    project.easyconfig("above", folder="e", dependencies=[("user", "1.0")])
    project.easyconfig("lib", version="2.0", folder="e")
    base = project.commit()
    (project.folder / "e/lib-1.0.eb").unlink()

    def affected(*more):
        [cell] = project.ebrig(
            "matrix", "--os=debian-12", f"--changed={base}", "--list", "--json", *more
        ).json
        return {Path(name).stem for name in cell["easyconfigs"]}

    assert affected() == {"user-1.0"}
    project.easyconfig("lib", folder="e", toolchain=core, moduleclass="lib")
    assert affected("--dependants") == {
        "user-1.0",
        "above-1.0",
        "lib-1.0-GCCcore-1.0",
        "near-1.0-GCCcore-1.0",
    }
