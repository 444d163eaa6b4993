def test_only_what_is_missing_is_built_and_what_passed_can_be_shipped(project):
    good = project.software("good")
    project.software("bad", build="exit 1")
    project.write("site.yml", "easyconfigs:\n  - good-1.0.eb\n  - bad-1.0.eb\n")
    first = project.build("site.yml", "--reuse", "--prefix", stack := project.folder / "site").assert_status(
        "failed"
    )

    refused = project.ebrig("export", first.directory, "--only=bad", "-o", "bad.tar.zst")
    assert (refused.code, "has the status failed" in refused.stderr) == (2, True)
    exported = project.ebrig("export", first.directory, "--only", good, "-o", "good.tar.zst", "--json")
    assert exported.json["software"] == ["good/1.0"]

    project.write(good, f"# 'Old' had {'a' * 64}\n\n" + (project.folder / good).read_text())
    cached = project.build(good, "--reuse", "--prefix", stack).assert_status("success")
    assert (cached.build("good")["origin"], cached.report["total"]) == ("local", 0)
    assert "Nothing was left to build" in cached.read("comment.md")

    assert project.ebrig("export", cached.directory, "-o", "again.tar.zst").code == 0
    assert project.ebrig("install", "again.tar.zst").code == 0
    plan = project.plan("site.yml", "--reuse", "--stack", stack)
    assert [build["origin"] for build in plan.json["builds"]] == ["stack", None]
