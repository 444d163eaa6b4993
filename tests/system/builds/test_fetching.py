"""Fetch here with a network, and build there with none."""

import json

import pytest

from tests.support import github, testbed
from tests.support.projects import archive, sha256

PATCH = "--- a/build.sh\n+++ b/build.sh\n@@ -1 +1 @@\n-false\n+true\n"
UNPACKED = {"easyblock": "Tarball", "sanity_check_paths": {"files": ["build.sh"], "dirs": []}}


def git_source(project, name):
    """Mounted in the container, where git takes it for a remote."""
    repository = github.Repository(project.folder / "remote", name)
    commit = repository.commit({"file": "content"})
    config = {"url": "file:///remote", "repo_name": f"easybuild-{name}", "commit": commit}
    repository.folder.rename(repository.folder.with_suffix(".git"))
    return {"filename": f"{name}.tar.xz", "git_config": config}


def test_every_kind_of_source_that_was_fetched_serves_an_offline_build(project, web, release):
    main, extra = archive({"build.sh": "false\n"}), archive({"extra": "data"})
    for name, content in {"main.tar": main, "fix.patch": PATCH, "large.tar": extra}.items():
        project.write(f"www/{name}", content)
    from_git = git_source(project, "part") | {"filename": "part.tar.gz"}
    app = project.easyconfig(
        "app",
        source_urls=[web.url],
        sources=[f"{web.url}/main.tar", from_git],
        patches=["fix.patch", ("large.tar", ".")],
        checksums=[sha256(main), None, sha256(PATCH), sha256(extra)],
        **UNPACKED,
    )
    options = [app, "--easybuild", release]

    planned = project.plan(*options).json
    project.build(*options, "--mount=remote:/remote", "--", "--fetch", online=True).assert_status("partial")
    result = project.build(*options).assert_status("success")

    missing = {each["name"]: each["urls"] for each in planned["builds"][0]["missing_files"]}
    assert (missing["main.tar"], missing["large.tar"]) == ([f"{web.url}/main.tar"], [f"{web.url}/large.tar"])
    patches, downloads = (finding["evidence"] for finding in planned["findings"])
    assert (patches, downloads) == (["fix.patch"], ["main.tar", "part.tar.gz", "large.tar"])
    assert (result.installed("app", "build.sh"), result.installed("app", "large.tar")[:12]) == (
        "true\n",
        "source/extra",
    )


def test_the_sources_of_extensions_and_crates_are_blockers_until_they_are_at_hand(project):
    bundle = project.easyconfig(
        "bundle",
        easyblock="PythonBundle",
        allow_system_deps=[("Python", "3.11.2")],
        exts_list=[("six", "1.16.0")],
    )
    rust = project.easyconfig("rust", easyblock="Cargo", crates=[("rust", "1.0"), ("libc", "0.2.150")])

    lacking = project.plan(bundle, rust).json
    for name in ("six-1.16.0.tar.gz", "c/crates.io/rust-1.0.tar.gz", "c/crates.io/libc-0.2.150.tar.gz"):
        project.write(f"sources/{name}", "content")

    assert [each["evidence"] for each in lacking["findings"]] == [
        ["six-1.16.0.tar.gz"],
        ["rust-1.0.tar.gz", "libc-0.2.150.tar.gz"],
    ]
    assert lacking["builds"][1]["missing_files"][1]["urls"][0].endswith("/libc/0.2.150/download")
    assert project.plan(bundle, rust, "--sources", "sources").code == 0


@pytest.mark.slow
def test_config_guess_is_tried_for_once_and_then_kept(project, web):
    """A checkout of EasyBuild that looks for it on the test's server stands in for its own host."""
    project.build(project.software("warm")).assert_status("success")
    testbed.run("mkdir", checkouts := project.folder / "checkouts")
    for part in ("framework", "easyblocks"):
        testbed.run("cp", "-r", project.rig.cache / "easybuild/5.4.1" / part, checkouts)
    with (checkouts / "easyblocks/easybuild/easyblocks/generic/configuremake.py").open("a") as file:
        file.write(f"CONFIG_GUESS_URL_STUB = {json.dumps(f'{web.url}/config.guess?')}\n")
        file.write(f"CONFIG_GUESS_SHA256 = '{sha256('guess')}'\ncheck_config_guess = lambda _: True\n")
    (project.folder / "www").mkdir()
    options = [project.software("one"), project.software("two"), "--jobs=1", "--easybuild", checkouts]

    project.build(*options, online=True).assert_status("success")
    in_vain = len(web.requests)
    project.write("www/config.guess", "guess")
    project.build(*options, online=True).assert_status("success")

    assert (in_vain, len(web.requests)) == (1, 2)


def test_what_fetching_itself_needs_is_built_and_nothing_else(project, web):
    project.write("www/main.tar", main := archive({"build.sh": "true\n"}))
    project.software("base")
    project.software("tool", dependencies=[("base", "1.0")])
    project.software("lib", build="false")
    app = project.easyconfig(
        "app",
        sources=[f"{web.url}/main.tar"],
        checksums=[sha256(main)],
        source_deps=[("tool", "1.0")],
        dependencies=[("lib", "1.0")],
        **UNPACKED,
    )

    fetched = project.build(app, "--", "--fetch", online=True).assert_status("partial")
    project.software("lib")
    built = project.build(app).assert_status("success")

    assert [fetched.build(name)["status"] for name in ("base", "tool", "lib", "app")] == [
        *("built", "built", "stopped", "stopped")
    ]
    assert built.build("tool")["status"] == "cached"


@pytest.mark.slow
def test_checksums_are_injected_with_the_source_dependencies_at_hand(project):
    project.software("base")
    project.software("tool", dependencies=[("base", "1.0")])
    app = project.software("app", source_deps=[("tool", "1.0")], dependencies=[("absent", "1.0")])

    result = project.build(app, "--", "--inject-checksums").assert_status("partial")

    assert result.statuses == {"base-1.0.eb": "built", "tool-1.0.eb": "built", app: "stopped"}
    assert sha256((project.folder / "app-1.0.tar").read_bytes()) in (project.folder / app).read_text()
