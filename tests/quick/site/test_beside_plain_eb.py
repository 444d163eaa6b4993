"""What plain eb has installed, or has built over."""

import json
import os
import shutil
import subprocess
import time

import pytest

from tests.support.bundles import LaidOutRun, write

LONG_AGO = (1_000_000_000,) * 2


@pytest.fixture
def prefix(tmp_path):
    return tmp_path / "apps"


def install_as_eb_does(prefix, seconds_ago=0):
    """In its order. One file keeps the time that it had in the source archive."""
    root = prefix / "software/app/1.0"
    shutil.rmtree(root, ignore_errors=True)
    for path in ("easybuild/reprod/app-1.0.eb", "done", "bin/app", "share/data/old", "easybuild/app-1.0.eb"):
        write(root / path, "by eb")
    for path in ("share/data/old", "share/data", "easybuild/app-1.0.eb"):
        os.utime(root / path, LONG_AGO)
    write(prefix / "modules/all/app/1.0.lua", f'local root = "{root}"')
    write(root / "easybuild/easybuild-app-1.0-20270103.140552.log", "")
    end = time.strftime("%a, %d %b %Y %H:%M:%S +0000 (UTC)", time.gmtime(time.time() - seconds_ago))
    write(root / "easybuild/easybuild-app-1.0-20270103.140552_test_report.md", f" * end: {end}\n")
    time.sleep(0.02)  # a filesystem's clock is coarse
    return root


@pytest.mark.parametrize("since", ["nothing", "a copy", "a chmod"])
def test_a_removal_leaves_files_that_came_with_their_old_times(ebrig, here, prefix, since):
    write(here / "ours/license.dat", "ours")
    write(here / "moved/key", "ours")
    for path in ("ours/license.dat", "ours", "moved/key", "moved"):
        os.utime(here / path, LONG_AGO)
    time.sleep(0.02)
    root = install_as_eb_does(prefix)
    shutil.copy2(here / "ours/license.dat", root / "bin")
    shutil.copytree(here / "ours", root / "ours")
    (here / "moved").rename(root / "moved")
    if since == "a copy":
        subprocess.run(["/bin/cp", "-a", prefix, prefix := here / "copy"], check=True)
    elif since == "a chmod":
        subprocess.run(["/bin/chmod", "-R", "g+w", prefix], check=True)

    assert ebrig("site", "remove", prefix, "app/1.0", "--yes").code == 0

    root = prefix / "software/app/1.0"
    left = sorted(str(path.relative_to(root)) for path in root.rglob("*") if path.is_file())
    assert left == ["bin/license.dat", "moved/key", "ours/license.dat"]


def test_a_removal_leaves_an_old_file_that_was_copied_over_an_installed_one(ebrig, here, prefix):
    root = install_as_eb_does(prefix)
    write(here / "ours", "ours")
    os.utime(here / "ours", LONG_AGO)
    shutil.copy2(here / "ours", root / "share/data/old")

    assert ebrig("site", "remove", prefix, "app/1.0", "--yes").code == 0

    assert [path.read_text() for path in root.rglob("*") if path.is_file()] == ["ours"]


def test_a_removal_leaves_all_files_in_a_copy_that_has_lost_its_times(ebrig, here, prefix):
    write(install_as_eb_does(prefix, seconds_ago=60) / "bin/license.dat", "ours")
    subprocess.run(["/bin/cp", "-r", prefix, copy := here / "copy"], check=True)
    for path in copy.rglob("*"):  # whatever the order of copying
        os.utime(path, (int(copy.stat().st_mtime),) * 2)

    removed = ebrig("site", "remove", copy, "app/1.0", "--yes")

    assert removed.code == 0 and "5 files that may be the site's own" in removed.out + removed.err
    assert (copy / "software/app/1.0/bin/license.dat").read_text() == "ours"
    assert not (copy / "modules/all/app/1.0.lua").exists()


def test_a_record_says_nothing_of_what_eb_has_rebuilt(ebrig, here, prefix):
    run = LaidOutRun(here / "run", prefix)
    run.add("app", commit="c" * 40, files={"easybuild/ebrig-inputs.json": "{}"})
    ebrig("export", run.save(), "-o", "app.tar.zst")
    ebrig("install", "app.tar.zst")

    def commit():
        return json.loads(ebrig("site", "list", prefix, "--json").out)["modules"][0]["commit"]

    write(prefix / "software/app/1.0/easybuild/reprod/app-1.0.eb", "as after eb --module-only")
    assert commit() == "c" * 40
    root = install_as_eb_does(prefix)
    assert (commit(), ebrig("site", "status", prefix).code) == (None, 0)

    assert ebrig("install", "app.tar.zst", "--force").code == 0
    assert (commit(), (root / "bin/app").exists()) == ("c" * 40, False)
