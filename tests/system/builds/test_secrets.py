"""A secret reaches no log, report, cache or bundle, and no installation is altered for it."""

import gzip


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
