"""As people work: from inside their repository, with the default folders, and twice in a row."""

import json
from pathlib import Path

import pytest

from tests.support import testbed
from tests.support.projects import Project, archive
from tests.support.rigs import Rig


def build_here(project, *arguments, **options):
    project.rig.give(project.folder)
    base = ["--os", "debian-12", "--base-image", testbed.root_filesystem("debian-12")]
    result = project.ebrig("build", *base, "--offline", "--json", *arguments, **options)
    result.directory = Path(json.loads(result.stdout)["run"]["directory"])
    return result


@pytest.mark.slow
def test_a_broken_easyconfig_is_not_taken_from_an_earlier_run(project):
    project.software("app", folder="a/app")
    arguments = ["app-1.0.eb", "--robot-path", "."]
    build_here(project, *arguments).assert_status("success")
    build_here(project, *arguments, "--out", "kept").assert_status("success")

    project.software("app", folder="a/app", build="false", description="Broken.")
    by_name, by_folder = build_here(project, *arguments), build_here(project, ".")

    assert [each.assert_status("failed").statuses for each in (by_name, by_folder)] == [
        {"app-1.0.eb": "failed"}
    ] * 2
    assert (by_folder.report["total"], len(by_name.report["findings"])) == (1, 1)


@pytest.mark.slow
def test_two_files_of_one_name_are_reported_with_the_one_that_was_taken(project):
    project.software("base", folder="first", description="First.", install='echo first > "$PREFIX/done"')
    project.software("base", folder="second", description="Second.")
    for folder in ("second/a/app", "second/attic/old/app", "second/attic/same/app"):
        project.software(
            "app",
            folder=folder,
            dependencies=[("base", "1.0")],
            homepage=str("old" in folder),
            install='cp $EBROOTBASE/done "$PREFIX/seen"',
        )

    result = project.build("app-1.0.eb", "--robot-path", "first", "--robot-path", "second")

    assert result.assert_status("success").installed("app", "seen") == "first\n"
    told = {
        finding["message"].split()[-3].removeprefix(f"{project.folder}/"): finding["evidence"]
        for finding in result.report["findings"]
    }
    assert told == {
        "first/base-1.0.eb": [f"not taken: {project.folder}/second/base-1.0.eb"],
        "first/base-1.0.tar": [f"not taken: {project.folder}/second/base-1.0.tar"],
        "second/a/app/app-1.0.eb": [f"not taken: {project.folder}/second/attic/old/app/app-1.0.eb"],
    }


@pytest.mark.parametrize("rig", [pytest.param("docker-root", marks=pytest.mark.slow), "apptainer"])
def test_a_mounted_repository_shows_no_run_and_hits_the_cache(folder, rig):
    project = Project(folder, Rig(rig))
    project.software("base")
    app = project.software(
        "app", dependencies=[("base", "1.0")], install='find /src -name "*.eb" > "$PREFIX/seen"'
    )

    first, second = (build_here(project, app, "--mount", ".:/src").assert_status("success") for _ in range(2))

    assert (first.statuses["base-1.0.eb"], second.statuses["base-1.0.eb"]) == ("built", "cached")
    assert sorted(second.installed("app", "seen").split()) == ["/src/app-1.0.eb", "/src/base-1.0.eb"]


@pytest.mark.slow
def test_no_cache_downloads_again_what_has_no_checksum(project, web):
    checks = {"files": ["done"], "dirs": []}
    app = project.easyconfig(
        "app", easyblock="Tarball", sources=["far.tar"], source_urls=[web.url], sanity_check_paths=checks
    )
    project.write("www/far.tar", archive({"done": "old"}))
    project.build(app, online=True).assert_status("success")
    project.write("www/far.tar", archive({"done": "new"}))

    result = project.build(app, "--no-cache", online=True).assert_status("success")

    assert result.installed("app", "done") == "new"


@pytest.mark.slow
def test_a_site_whose_folders_have_other_names(project):
    layout = ["--", "--subdir-software=eb/apps", "--subdir-modules=eb/modulefiles"]
    site = project.folder / "site"
    base = project.build(project.software("base"), "--prefix", site, *layout).assert_status("success")
    assert project.ebrig("export", base.directory, "-o", "base.tar.zst").code == 0
    assert project.ebrig("install", "base.tar.zst").code == 0
    (project.folder / "base-1.0.eb").unlink()
    project.software("middle", dependencies=[("base", "1.0")])
    install = 'echo $EBROOTBASE $EBROOTMIDDLE > "$PREFIX/seen"'
    app = project.software("app", dependencies=[("middle", "1.0")], install=install)

    result = project.build(app, "--stack", site, "--prefix", site, *layout).assert_status("success")

    assert (site / "eb/modulefiles/all/base/1.0.lua").is_file()
    assert (
        result.read("trees/app-1.0/eb/apps/app/1.0/seen")
        == f"{site}/eb/apps/base/1.0 {site}/eb/apps/middle/1.0\n"
    )


@pytest.mark.slow
def test_the_advice_for_a_missing_external_module_works(project):
    app = project.software("app", extra="dependencies = [('cray-fftw/3.3', EXTERNAL_MODULE)]\n")
    project.write("cray/modulefiles/cray-fftw/3.3.lua", 'setenv("FFTW_DIR", "/cray")\n')

    [finding] = project.plan(app).json["findings"]
    advised = project.build(app, "--stack", "cray", "--stack-module-path", "modulefiles")

    assert ("external module cray-fftw/3.3" in finding["message"], "easyconfig" in finding["advice"]) == (
        True,
        False,
    )
    assert "--stack DIR and --stack-module-path" in finding["advice"]
    advised.assert_status("success")
