"""Installing software that is for one group."""

import grp
import os
import stat

import pytest

from ebrig.core.host import groups
from tests.support.bundles import forge, state_of, write

as_root = pytest.mark.skipif(os.getuid(), reason="It gives files to other groups.")


def add_closed(run, group, content="1"):
    installation = run.add("closed", files={"bin/tool": content}, group=group)
    for path in [installation, *installation.rglob("*")]:
        path.chmod(path.stat().st_mode & 0o770)
    write(installation / "easybuild/closed.eb", "EasyBuild copies this after it has closed the rest.")
    (installation / "link").symlink_to("/etc/passwd")


def access_to(path):
    return grp.getgrgid(path.lstat().st_gid).gr_name, stat.S_IMODE(path.lstat().st_mode)


@as_root
def test_the_group_may_read_it_and_never_write_whatever_the_umask(ebrig, run, export, prefix):
    add_closed(run, "users")
    bundle, previous = export(), os.umask(0o002)
    try:
        assert ebrig("install", bundle).code == 0
    finally:
        os.umask(previous)

    expected = {
        "1.0": 0o750,
        "1.0/bin/tool": 0o750,
        "1.0/easybuild/closed.eb": 0o644,
        ".ebrig.1.0.json": 0o640,
    }
    assert {name: access_to(prefix / "software/closed" / name) for name in expected} == {
        name: ("users", mode) for name, mode in expected.items()
    }
    assert access_to(prefix / "modules/all/closed/1.0.lua") == ("users", 0o644)
    assert access_to(prefix / "software/app/1.0/done") == ("root", 0o664)
    assert (access_to(prefix / "software/closed/1.0/link")[0], os.stat("/etc/passwd").st_gid) == ("users", 0)


@as_root
def test_a_file_that_is_added_gets_it_and_another_group_is_a_difference(ebrig, run, export, prefix):
    add_closed(run, "users")
    bundle, tool = export(), prefix / "software/closed/1.0/bin/tool"
    ebrig("install", bundle)
    tool.unlink()

    assert (ebrig("install", bundle).code, access_to(tool)) == (0, ("users", 0o750))
    os.chown(tool, -1, 0)
    assert ebrig("install", bundle).code == 2
    assert (ebrig("install", bundle, "--force").code, access_to(tool)) == (0, ("users", 0o750))


@pytest.mark.parametrize(
    ("group", "said", "remedy"),
    [("no-such-group", "has no such group", "groupadd no-such-group"), ("users", "not in it", "-aG users")],
)
def test_a_group_that_cannot_be_given_is_refused(
    ebrig, run, export, prefix, monkeypatch, group, said, remedy
):
    assert ebrig("install", export("first.tar.zst")).code == 0
    add_closed(run, group)
    bundle, before = export(), state_of(prefix, with_hidden=True)
    for name, answer in {"getuid": 54321, "getgid": 54321, "getgroups": []}.items():
        monkeypatch.setattr(groups.os, name, lambda answer=answer: answer)

    refused = ebrig("install", bundle, "--force", "--no-host-check")
    planned = ebrig("install", bundle, "--dry-run")

    assert refused.code == 2 and said in refused.err and remedy in refused.err
    assert planned.code == 0 and said in planned.out + planned.err
    assert state_of(prefix, with_hidden=True) == before


@pytest.mark.parametrize("group", ["", "a\nroot:x:0:", "a\0", 100])
def test_a_manifest_with_no_name_for_a_group_is_damaged(ebrig, export, tmp_path, prefix, group):
    def change(manifest):
        manifest["software"][0]["group"] = group

    printed = ebrig("install", forge(export(), tmp_path / "forged.tar.gz", change=change))

    assert (printed.code, "group" in printed.err, prefix.exists()) == (2, True, False)
