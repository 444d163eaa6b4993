"""Getting ebrig. Every other test here runs it as installed from a wheel."""

import json

import pytest

from tests.support import testbed
from tests.support.rigs import Rig


def test_installed_from_a_wheel_it_needs_nothing_from_the_checkout(project):
    script = """
import ebrig, ebrig.core.resources, json, sys
report = ebrig.build(sys.argv[1], os="debian-12", base_image=sys.argv[2], offline=True, out="run")
assert report == ebrig.load_report("run")
print(json.dumps([report.status, str(ebrig.core.resources.AGENT)]))
"""
    app, python = project.software("app"), project.rig.program.with_name("python")
    project.rig.give(project.folder)

    result = project.rig.run(
        python, "-c", script, app, testbed.root_filesystem("debian-12"), cwd=project.folder
    )

    status, agent = json.loads(result.stdout)
    assert status == "success"
    assert agent.startswith(str(testbed.TESTBED / "venv"))


@pytest.mark.slow
def test_installed_from_a_git_url_it_builds_an_easyconfig(project):
    repository, environment = testbed.copy_of_checkout(project.folder / "repository"), project.folder / "venv"
    testbed.run(testbed.SYSTEM_PYTHON, "-m", "venv", environment)
    testbed.run(environment / "bin/pip", "install", f"git+file://{repository}")
    testbed.run("rm", "-r", repository)
    command, out = project.command(project.software("app"))

    result = project.rig.run(environment / "bin/ebrig", *command, cwd=project.folder)

    result.directory = out
    assert result.assert_status("success").installed("app", "done") == "app 1.0\n"


@pytest.mark.slow
def test_quickstart_needs_no_registry_and_can_be_run_again(folder):
    checkout, rig = (
        testbed.copy_of_checkout(folder / "ebrig"),
        Rig("podman-root").with_cache_in(folder / "cache"),
    )

    first, second = (rig.run(checkout / "scripts/quickstart") for _ in range(2))

    assert "Status: success (2 of 2 succeeded" in first.stdout, first
    assert "Status: success (1 of 1 succeeded" in second.stdout, second
    reports = sorted(checkout.glob("ebrig-runs/*/report.md"))
    assert f"Report: {reports[1]}\n" in second.stdout
    assert json.loads(reports[0].with_name("report.json").read_text())["image"]["base"] == "--bootstrap"
    assert "Installing" not in second.stderr
    assert "Building the" not in second.stderr
