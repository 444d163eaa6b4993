"""A secret reaches no log, report, cache or bundle, and no installation is altered for it."""

import bz2
import gzip
import json

import pytest

from tests.support.processes import wait_until


def files_with(text, *folders):
    paths = (path for folder in folders for path in folder.rglob("*") if path.is_file())
    return [path for path in paths if text.encode() in path.read_bytes()]


def test_an_installation_that_holds_a_secret_is_unaltered_and_neither_cached_nor_exported(project):
    project.software("base", install='printf "\\0%s\\0" "$WITH_AUTH" > "$PREFIX/program"')
    install = (
        'cp $EBROOTBASE/program "$PREFIX"; touch "$PREFIX/a-$WITH_AUTH"; ln -s "/$WITH_AUTH" "$PREFIX/link"'
    )
    app = project.software("app", dependencies=[("base", "1.0")], install=install)

    held = project.build(app, "--env", "WITH_AUTH=kerberos").assert_status("success")
    refused = project.ebrig("export", held.directory, "-o", "app.tar.gz")

    assert [held.installed(name, "program") for name in ("base", "app")] == ["\0kerberos\0"] * 2
    assert [[line.rpartition("/")[2] for line in each["evidence"]] for each in held.report["findings"]] == [
        ["program"],
        ["a-********", "link", "program"],
    ]
    assert "--not-secret WITH_AUTH" in held.cause["advice"]
    assert (refused.code, "installed a secret" in refused.stderr) == (2, True)
    assert project.ebrig("cache", "list", "--json").json == []
    assert files_with("kerberos", project.rig.cache) == []

    declared = project.build(app, "--env", "WITH_AUTH=kerberos", "--not-secret", "WITH_AUTH")

    assert declared.assert_status("success").report["findings"] == []
    assert len(project.ebrig("cache", "list", "--json").json) == 2
    assert project.ebrig("export", declared.directory, "-o", "app.tar.gz").code == 0


def test_a_secret_that_is_only_printed_reaches_neither_the_cache_nor_a_bundle(project):
    project.software("base", build="env")
    app = project.software("app", dependencies=[("base", "1.0")], build="env")
    given = [
        "SITE_TOKEN=s3cret-token",
        "https_proxy=http://name:s3cret-word@127.0.0.1:9",
        "DB_PWD=s3cret-too",
    ]
    run = project.build(app, *(f"--env={each}" for each in given)).assert_status("success")

    assert project.ebrig("export", run.directory, "-o", "app.tar.gz").code == 0

    assert files_with("SITE_TOKEN=****", project.rig.cache) != []
    assert files_with("s3cret", project.rig.cache, run.directory) == []
    assert b"s3cret" not in gzip.decompress((project.folder / "app.tar.gz").read_bytes())


def test_a_failing_build_that_prints_them_among_endless_progress(project):
    progress = "python3 -c \"import os; print((os.environ['INDEX'] + ' ') * 100000, end='')\""
    app = project.software("app", build=f'{progress}; echo; echo "a.c:1:1: error: $SERVER $HOME_OF"; false')
    variables = {"SERVER": "27000@licence.site.example", "HOME_OF": str(project.folder)}
    given = ["--env=INDEX=https://s3cret-token@site.example", "--env=SERVER", "--env=HOME_OF"]

    result = project.build(app, *given, env=variables).assert_status("failed")

    assert result.cause["kind"] == "compile-error"
    assert result.report["run"]["directory"] == str(result.directory)
    assert "licence.site" not in result.stdout + result.stderr
    assert files_with("s3cret", result.directory) + files_with("licence.site", result.directory) == []


HEADER = "http-header-fields-urlpat"
ROUTES = {
    "easystack": ["stack.yml"],
    "configfile": ["app-1.0.eb", "--", "--configfiles=site.cfg", "--debug"],
    "variable": [
        "app-1.0.eb",
        "--env=EASYBUILD_HTTP_HEADER_FIELDS_URLPAT=site::X-Key: s3cret-header",
        "--env=EASYBUILD_EXTRA_SOURCE_URLS=https://name:s3cret-word@site.example",
    ],
    "file of headers": [
        "app-1.0.eb",
        "--mount=private:/private",
        "--",
        f"--{HEADER}=/private/headers",
        "--debug",
    ],
    "zipped log": ["app-1.0.eb", "--env=SITE_TOKEN=s3cret-token", "--", "--zip-logs=bzip2", "--debug"],
}


def routes():
    return [pytest.param(name, marks=[pytest.mark.slow] * (name != "configfile")) for name in ROUTES]


@pytest.mark.parametrize("route", routes())
def test_a_secret_in_easybuilds_configuration_is_masked_by_whatever_route_it_came(project, route):
    project.software("base", build="env")
    project.software("app", dependencies=[("base", "1.0")])
    options = {
        HEADER: "site::X-Key: s3cret-header",
        "extra-source-urls": "https://name:s3cret-word@site.example",
    }
    project.write("stack.yml", json.dumps({"easyconfigs": [{"app-1.0.eb": {"options": options}}]}))
    project.write(
        "site.cfg", "[override]\n" + "".join(f"{name} = {value}\n" for name, value in options.items())
    )
    project.write("private/headers", "site::Cookie: a=s3cret-one; b=s3cret-two\n")

    run = project.build(*ROUTES[route]).assert_status("success")

    assert len(project.ebrig("cache", "list", "--json").json) == 2
    assert files_with("s3cret", project.rig.cache, run.directory) == []
    assert "s3cret" not in run.stdout + run.stderr
    zipped = [bz2.decompress(path.read_bytes()) for path in project.rig.cache.rglob("*.log.bz2")]
    assert len(zipped) == 2 * (route == "zipped log")
    assert all(b"SITE_TOKEN" in log and b"s3cret" not in log for log in zipped)


@pytest.mark.parametrize("later", [["cache", "list"], ["report", "show", "run1"]])
def test_what_a_killed_run_left_in_its_work_dir_is_removed_by_any_later_command(project, later):
    app = project.software("app", build='echo "$SITE_TOKEN" > note; echo written; sleep 60')
    given = ["--env=SITE_TOKEN=s3cret-token", "--work-dir=disk"]
    with project.building(app, app, *given, step="build") as process:
        wait_until(lambda: list(project.folder.glob("disk/**/note")), 60)
        process.kill()
        process.wait()

    assert project.ebrig(*later).code == 0

    assert files_with("s3cret", project.folder / "disk") == []
