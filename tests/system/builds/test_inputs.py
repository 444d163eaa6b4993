"""The files, folders and options that a build can be given."""

import re
import shutil

import pytest

from ebrig.core.errors import UsageError
from ebrig.easybuild import arguments
from tests.support import testbed
from tests.support.projects import archive, sha256

PATCH = "--- a/build.sh\n+++ b/build.sh\n@@ -1 +1 @@\n-false\n+true\n"


@pytest.mark.slow
def test_both_releases_run_on_the_newest_python(project, each_release):
    result = project.build(project.software("app"), "--easybuild", each_release, system="debian-13")

    report = result.assert_status("success").report
    assert (report["easybuild"]["version"], report["system"]["python"][:4]) == (each_release, "3.13")


@pytest.mark.slow
def test_a_folder_of_checkouts_is_used_as_it_is_now(project):
    app = project.software("app")
    project.build(app).assert_status("success")
    fetched = project.rig.cache / "easybuild/5.4.1"
    for part in ("framework", "easyblocks"):
        shutil.copytree(fetched / part / "easybuild", project.folder / f"my eb/easybuild-{part}/easybuild")
    project.build(app, "--easybuild", "my eb").assert_status("success")
    easyblock = project.folder / "my eb/easybuild-easyblocks/easybuild/easyblocks/generic/configuremake.py"
    easyblock.write_text(
        easyblock.read_text().replace("DEFAULT_BUILD_CMD = 'make'", "DEFAULT_BUILD_CMD = 'false'")
    )

    result = project.build(app, "--easybuild", "my eb").assert_status("failed")

    assert result.build("app")["failed_command"]["text"].startswith("false")


def test_robot_paths_and_source_folders(project, release):
    project.write("site/b/base/fix.patch", PATCH)
    project.software("base", folder="site/b/base", build="false\n", patches=[("fix.patch", 1)])
    project.software("app", folder="site/a/app", dependencies=[("base", "1.0")])
    project.write("flat sources/base-1.0.tar", (project.folder / "site/b/base/base-1.0.tar").read_bytes())
    (project.folder / "site/b/base/base-1.0.tar").unlink()
    (project.folder / "tree/a/app").mkdir(parents=True)
    (project.folder / "site/a/app/app-1.0.tar").rename(project.folder / "elsewhere.tar")
    (project.folder / "tree/a/app/app-1.0.tar").symlink_to(project.folder / "elsewhere.tar")
    options = ["--robot-path", "site", "--sources", "flat sources", "--sources", "tree"]

    result = project.build("app-1.0.eb", *options, "--easybuild", release)

    assert result.assert_status("success").statuses == {"base-1.0.eb": "built", "app-1.0.eb": "built"}


def test_files_of_components_and_extensions_are_found_beside_the_easyconfig(project, release):
    project.write("fix.patch", PATCH)
    makefile = "all:\n\tsh -e build.sh\ninstall:\n\ttouch $(PREFIX)/part\n"
    project.write("part-2.tar", archive({"Makefile": makefile, "build.sh": "false\n"}))
    project.write("addon-3.tar", archive({"addon": "text"}))
    component = {
        "easyblock": "ConfigureMake",
        "sources": ["%(name)s-%(version)s.tar"],
        "patches": [("fix.patch", 1)],
        "checksums": [sha256((project.folder / "part-2.tar").read_bytes()), sha256(PATCH)],
        "start_dir": "source",
        "configure_cmd": "true",
        "installopts": "PREFIX=%(installdir)s",
    }
    bundle = project.easyconfig(
        "bundle",
        components=[("part", "2", component)],
        exts_defaultclass="Extension",
        exts_list=[("addon", "3", {"source_tmpl": "addon-3.tar", "modulename": False})],
        sanity_check_paths={"files": ["part"], "dirs": []},
    )

    result = project.build(bundle, "--easybuild", release, "--", "--skip-extensions").assert_status("partial")

    assert [step["name"] for step in result.build("bundle")["steps"]].count("install") == 1
    assert "addon-3.tar" in result.read("logs/bundle-1.0.log")


def test_a_sites_hooks_and_easyblocks(project, each_release):
    hooks = """
def parse_hook(ec):
    if ec.name == 'app':
        ec['dependencies'] = [('base', '1.0')]

def pre_run_shell_cmd_hook(cmd, **kwargs):
    if isinstance(cmd, str) and 'make' in cmd:
        return 'export HOOKED=yes; ' + cmd

def module_write_hook(self, path, text):
    return text + '-- written at this site\\n'
"""
    easyblock = """
from easybuild.easyblocks.generic.configuremake import ConfigureMake
from easybuild.tools.filetools import write_file

class EB_app(ConfigureMake):
    def __init__(self, *args, **kwargs):
        ConfigureMake.__init__(self, *args, **kwargs)
        self.script = self.obtain_file('check.py')

    def install_step(self):
        ConfigureMake.install_step(self)
        write_file(self.installdir + '/easyblock', open(self.script).read())
"""
    project.write("check.py", "ours")
    project.write("our site/hooks.py", hooks)
    project.write("our site/blocks/app.py", easyblock)
    project.software("base", build='test "$HOOKED" = yes')
    app = project.software("app", easyblock="EB_app")
    site = ["--hooks", "our site/hooks.py", "--include-easyblocks=our site/blocks/*.py"]

    result = project.build(app, "--easybuild", each_release, "--", *site).assert_status("success")

    assert list(result.statuses) == ["base-1.0.eb", "app-1.0.eb"]
    assert result.installed("app", "easyblock") == "ours"
    assert "-- written at this site" in result.read("trees/app-1.0/modules/all/app/1.0.lua")
    assert {path.name for path in result.directory.glob("inputs/option*/*/*")} == {"hooks.py", "app.py"}


def test_an_easystack_gives_each_entry_its_own_options(project, release):
    project.software("base", "8.10", folder="stack")
    project.software("base", "8.1", folder="stack", sources=["base-%(version)s.tar"])
    (project.folder / "stack/base-8.10.eb").unlink()
    project.software("app", folder="stack", dependencies=[("base", "8.10")], test="false")
    easystack = """\
easyconfigs:
  - base-8.1:
      options:
        try-software-version: 8.10
  - app-1.0.eb:
      options:
        skip-test-step: True
"""
    project.write("stack/all.yml", easystack)

    result = project.build("stack/all.yml", "--easybuild", release).assert_status("partial")

    assert result.statuses == {"base-8.10.eb": "built", "app-1.0.eb": "built"}
    assert "test" in [step["name"] for step in result.build("base")["steps"]]
    assert "test" not in [step["name"] for step in result.build("app")["steps"]]


def test_an_easyconfig_from_windows_or_standard_input(project):
    text = (project.folder / project.software("app")).read_text()
    saved = project.write("my app (1).eb", "\ufeff" + text.replace("\n", "\r\n"))

    from_file = project.build(saved).assert_status("success")
    piped = project.build("-", stdin=text).assert_status("success")

    assert from_file.build("my app (1).eb")["sha256"] == sha256(saved.read_bytes())
    assert piped.installed("stdin.eb", "done") == "app 1.0\n"


def served(project, web, name, **parameters):
    """An easyconfig whose source is on the web server alone."""
    project.software(name, build=f"# {project.folder}")
    content = (project.folder / f"{name}-1.0.tar").read_bytes()
    # Unlike ConfigureMake, this easyblock downloads nothing unasked.
    parameters = {
        "easyblock": "Tarball",
        "sources": [f"{name}-1.0.tar"],
        "source_urls": [web.url],
    } | parameters
    checks = {"sanity_check_paths": {"files": ["Makefile"], "dirs": []}, "checksums": [sha256(content)]}
    (project.folder / f"{name}-1.0.tar").unlink()
    project.write(f"www/{name}-1.0.tar", content)
    return project.easyconfig(name, **checks | parameters)


@pytest.mark.parametrize("parameters", [{}, {"checksums": []}], ids=["checksum", "none"])
def test_a_download_is_kept_for_the_next_run(project, web, parameters):
    app = served(project, web, "app", **parameters)

    assert project.build(app).assert_status("failed").cause["kind"] == "download"
    assert web.requests == []
    project.build(app, online=True).assert_status("success")
    project.build(app).assert_status("success")

    assert web.requests == ["/app-1.0.tar"]


def test_a_wrong_download_is_not_kept(project, web):
    app = served(project, web, "app")
    right = (project.folder / "www/app-1.0.tar").read_bytes()
    project.write("www/app-1.0.tar", "<html>Please log in</html>")

    project.build(app, "--easybuild", "4.9.4", "--", "--fetch", online=True).assert_status("partial")
    assert project.build(app, online=True).assert_status("failed").cause["kind"] == "checksum"
    project.write("www/app-1.0.tar", right)

    project.build(app, online=True).assert_status("success")


@pytest.mark.slow
def test_fetch_gathers_the_whole_graph_without_building(project, web):
    served(project, web, "base")
    app = served(project, web, "app", dependencies=[("base", "1.0")])

    fetched = project.build(app, "--", "--fetch", online=True).assert_status("partial")

    assert set(fetched.statuses.values()) == {"stopped"}
    project.build(app).assert_status("success")


def test_names_that_easybuild_lacks_are_refused_with_the_closest(project):
    easyconfig = project.build("uthash-2.3.eb")
    release = project.build("uthash-2.3.0.eb", "--easybuild", "4.9.9")

    assert (easyconfig.code, "Did you mean 'uthash-2.3.0.eb'?" in easyconfig.stderr) == (2, True)
    assert (release.code, "Did you mean '4.9.4'?" in release.stderr) == (2, True)
    assert list(project.folder.glob("[!.]*")) == []


def test_no_option_of_easybuild_is_mistaken_for_an_abbreviation(project, release):
    project.build(project.software("app"), "--easybuild", release).assert_status("success")
    framework = project.rig.cache / "easybuild" / release / "framework"
    listing = project.rig.run(
        testbed.SYSTEM_PYTHON, "-B", "-m", "easybuild.main", "--help", cwd=framework
    ).stdout
    flags = re.findall(r"^    (?:-\w[^,]*, )?(--[a-z][\w-]+)", listing, re.MULTILINE)

    assert len(flags) > 200
    for flag in flags:
        try:
            arguments.parse([f"{flag}=x"])
        except UsageError as error:
            assert "in full" not in error.message


@pytest.mark.slow
def test_tmux_builds_with_its_dependencies_from_real_sources(project):
    sources = testbed.upstream_sources("tmux", "libevent", "ncurses")

    result = project.build("tmux-3.3a.eb", "--sources", sources).assert_status("success")

    assert result.statuses == dict.fromkeys(["libevent-2.1.12.eb", "ncurses-6.4.eb", "tmux-3.3a.eb"], "built")


def test_a_name_that_is_like_no_other_gets_no_suggestion(project):
    result = project.build("app.eb")

    assert (result.code, "--robot-path" in result.stderr, "Did you mean" in result.stderr) == (2, True, False)
