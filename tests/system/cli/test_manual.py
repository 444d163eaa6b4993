import shutil

import pytest

from tests.support import manual, testbed

PAGES = [page for page in manual.PAGES if any(manual.commands(page, "sh"))]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_a_pages_commands_run_in_order(project, page):
    shutil.copytree(testbed.CHECKOUT / "examples", project.folder / "examples")
    project.name_the_bases("debian-11", "debian-12", sources=testbed.upstream_sources("m4", "uthash"))
    project.rig.give(project.folder)
    path = {"PATH": f"{project.rig.program.parent}:{project.rig.environment['PATH']}"}

    for line, _, code in manual.commands(page, "sh"):
        result = project.rig.run("sh", "-c", line, cwd=project.folder, env=path)
        assert result.code == code, (line, result)
    for script in manual.blocks(page, "python"):
        result = project.rig.run("python", "-c", script, cwd=project.folder, env=path)
        assert (result.code, result.stdout.split()[:1]) == (0, ["success"]), result
