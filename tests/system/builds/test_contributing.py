"""EasyBuild's options that check or edit the named easyconfigs."""

import json

import pytest

from tests.support.projects import sha256

EASYCONFIG = """easyblock = 'Tarball'

name = 'app'
version = '1.0'

homepage = 'https://example.org'
description = "A test."

toolchain = SYSTEM

source_urls = ['URL']
sources = ['app-1.0.tar']

dependencies = [('zlib', '1.2.13')]

moduleclass = 'tools'
"""


def test_checksums_are_injected_into_the_named_file_which_then_passes_the_checks(project, web, release):
    project.software("app")
    source = project.write("www/app-1.0.tar", (project.folder / "app-1.0.tar").read_bytes())
    (project.folder / "app-1.0.tar").unlink()
    app = project.write("app-1.0.eb", before := EASYCONFIG.replace("URL", web.url))

    def run(option, **how):
        return project.build(app.name, "--easybuild", release, "--", option, **how)

    unchecked = run("--check-contrib").assert_status("failed")
    injected = run("--inject-checksums", online=True).assert_status("partial")
    run("--check-contrib").assert_status("partial")

    assert "Checksums missing" in "\n".join(unchecked.cause["evidence"])
    assert injected.statuses == {"app-1.0.eb": "stopped"}
    assert f"checksums = ['{sha256(source.read_bytes())}']" in app.read_text()
    assert [path.read_text() for path in project.folder.glob("app-1.0.eb.bak_*")] == [before]
    assert project.plan(app.name, "--easybuild", release).json["builds"][-1]["missing_files"] == []


@pytest.mark.slow
def test_the_other_options_that_build_nothing_work_on_the_named_file(project):
    project.software("app")
    app = project.write("app-1.0.eb", EASYCONFIG.replace("SYSTEM", "SYSTEM "))

    untidy = project.build(app.name, "--", "--check-style").assert_status("failed")
    project.build(app.name, "--", "--inject-checksums-to-json").assert_status("partial")
    conflicts = project.build(app.name, "--", "--check-conflicts").assert_status("partial")
    rehearsed = project.build(app.name, "--", "-x").assert_status("partial")

    assert "app-1.0.eb:9:19: W299 trailing whitespace" in untidy.cause["evidence"]
    listed = json.loads((project.folder / "checksums.json").read_text())
    assert listed == {"app-1.0.tar": sha256((project.folder / "app-1.0.tar").read_bytes())}
    assert "No conflicts detected!" in conflicts.cause["evidence"]
    assert "DRY RUN using 'Tarball' easyblock" in rehearsed.read("logs/app-1.0.log")
    assert "nothing was built" in rehearsed.read("comment.md")
