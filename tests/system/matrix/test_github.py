import os
import shutil

import pytest
import yaml

from tests.support import matrices, remotes, testbed
from tests.support.workflows import Event, Runner


@pytest.fixture
def site(project):
    project.rig.environment["PATH"] = f"{project.rig.program.parent}:{project.rig.environment['PATH']}"
    shutil.copytree(testbed.CHECKOUT / "examples/site", project.folder, dirs_exist_ok=True)
    project.name_the_bases("debian-12")
    key, public = remotes.key_pair(project.folder / ".site/key")
    project.write("ebrig.toml", f'trust = "key.pub"\n{(project.folder / "ebrig.toml").read_text()}')
    project.write("key.pub", public.read_text())
    project.commit()
    assert project.rig.run("git", "branch", "base", cwd=project.folder).code == 0
    return {"EBRIG_SIGN_KEY": key.read_text().strip(), "GITHUB_TOKEN": remotes.PASSWORD}


def run_workflow(project, event, address):
    """A loopback registry stands in for GitHub's."""
    workflow = yaml.safe_load(project.ebrig("ci", "github", "--os=debian-12", "--changed=origin/base").stdout)
    registry = {
        "CI_REGISTRY": address,
        "CI_REGISTRY_IMAGE": f"{address}/Site/software",
        "CI_REGISTRY_USER": remotes.USER,
    }
    runner = Runner(project, event, project.folder / f".cache-{event.name}", registry)
    return runner, [runner.run(name, job) for name, job in workflow["jobs"].items()]


def pushed(project):
    return [path.name for path in project.folder.glob(".cache-registry/**/_manifests/tags/*")]


def test_a_forks_failure_is_annotated_and_nothing_is_pushed(project, site):
    project.write("easyconfigs/n/nodeinfo/nodeinfo.c", "100% no C\n")
    project.commit()

    with remotes.registry(project.folder / ".cache-registry") as address:
        runner, passed = run_workflow(project, Event("pull_request", site, head="stranger/software"), address)

    assert passed == [False, False] and not pushed(project), runner.printed
    [annotation] = [line for line in runner.printed.splitlines() if line.startswith("::")]
    assert annotation.startswith("::error file=easyconfigs/n/nodeinfo/nodeinfo-1.0.eb,line=1,")
    assert "100%25 no C%0A" in annotation
    assert all("nodeinfo-1.0.eb" in summary.read_text() for summary in runner.folder.glob("*.md"))
    assert list(matrices.statuses(runner.folder / "artifacts/matrix").values()) == ["failed"]
    assert list(runner.folder.glob("artifacts/cell-*/*/logs/nodeinfo-1.0.log"))
    assert not list(runner.folder.glob("artifacts/cell-*/*/work")) and not list(
        runner.folder.glob("*-temporary/*")
    )


@pytest.mark.slow
def test_a_push_fills_the_cache_and_a_pull_request_that_changes_nothing_passes(project, site):
    with remotes.registry(project.folder / ".cache-registry", "password") as address:
        runs = [run_workflow(project, Event(name, site), address) for name in ("push", "pull_request")]

    assert [passed for _, passed in runs] == [[True, True]] * 2, [runner.printed for runner, _ in runs]
    assert {"nodeinfo", "welcome"} < {tag.partition("-")[0] for tag in pushed(project)}
    assert "No easyconfig has changed" in (runs[1][0].folder / "report.md").read_text()


def test_actionlint_accepts_every_kind_of_job(project):
    if not (
        program := shutil.which("actionlint", path=f"{testbed.TESTBED}/actionlint/bin:{os.environ['PATH']}")
    ):
        pytest.skip("scripts/test installs actionlint only with micromamba.")
    name = project.easyconfig("odd", folder="${{ secrets.A }} 'x'")
    systems = [
        "--os=debian-12",
        "--arch=x86_64",
        "--arch=aarch64",
        "--arch=ppc64le",
        "--gpus=none",
        "--gpus=all",
    ]
    printed = project.ebrig(
        "ci", "github", name, *systems, "--changed=it's", "--dependants", "--env=API_TOKEN"
    )

    testbed.run(program, project.write("workflow.yml", printed.stdout))
