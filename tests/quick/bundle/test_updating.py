"""What an installation keeps: the build's modes, the site's own files, and fresh bytecode."""

import json
import os
import py_compile
import shutil
import stat
import subprocess
import sys

import pytest

from tests.support import testbed
from tests.support.bundles import members_of, write

APP = "software/app/1.0"
RECORD = "software/app/.ebrig.1.0.json"


def files_in(folder):
    return {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*") if path.is_file()}


def write_all(folder, files):
    for name, text in files.items():
        write(folder / name, text)


def mode_of(path):
    return stat.S_IMODE(path.stat().st_mode)


def test_the_modes_of_the_build_are_kept_without_setuid(ebrig, run, export, prefix):
    write(run.app / "key", "secret")
    write(run.app / "fixed/open", "")
    given = {"": 0o750, "key": 0o600, "done": 0o640, "bin/app": 0o4750, "fixed": 0o555, "fixed/open": 0o666}
    for name, mode in given.items():
        (run.app / name).chmod(mode)
    (run.app.parents[2] / "modules/all/app/1.0.lua").chmod(0o640)
    kept = given | {"bin/app": 0o750, "fixed/open": 0o664, "bin": 0o755}
    bundle = export()

    assert ebrig("install", bundle).code == 0

    assert {name: mode_of(prefix / APP / name) for name in kept} == kept
    assert {name: members_of(bundle)[f"{APP}/{name}".rstrip("/")][0].mode for name in kept} == kept
    assert {mode_of(path) for path in prefix.glob("modules/all/app/*")} == {0o640}
    assert (mode_of(prefix / RECORD), mode_of(prefix / "software/lib/.ebrig.1.0.json")) == (0o600, 0o644)
    assert "Nothing to do" in ebrig("install", bundle).out


def test_an_update_closes_what_the_build_has_closed(ebrig, run, export, prefix):
    ebrig("install", first := export())
    (run.app / "done").chmod(0o600)
    second = export("second.tar.zst")

    assert ", mode 600" in ebrig("compare", first, second).out
    assert [ebrig("install", second, *flags).code for flags in ([], ["--force"])] == [2, 0]
    assert mode_of(prefix / APP / "done") == 0o600


@pytest.mark.parametrize("also_changes", [False, True])
def test_an_update_keeps_the_sites_files_and_removes_the_dropped(ebrig, run, export, prefix, also_changes):
    write(run.app / "old/library", "old")
    write(run.app / "gone/library", "old")
    ebrig("install", export())
    the_sites = {"license.dat": "ours", "old/note": "ours", "data/more/table": "ours"}
    write_all(prefix / APP, the_sites)
    (prefix / APP / "data").chmod(0o710)
    shutil.rmtree(run.app / "old")
    shutil.rmtree(run.app / "gone")
    if also_changes:
        write(run.app / "done", "changed")
    second = export("second.tar.zst")

    refused, forced = ebrig("install", second), ebrig("install", second, "--force", "--json")

    assert (refused.code, f"{APP}/gone/library" in refused.err, "license" in refused.err) == (2, True, False)
    assert (forced.code, json.loads(forced.out)["findings"]) == (0, [])
    assert files_in(prefix / APP) == files_in(run.app) | the_sites
    assert (mode_of(prefix / APP / "data"), (prefix / APP / "gone").exists()) == (0o710, False)
    assert "Nothing to do" in ebrig("install", second, "--force").out


def test_what_the_site_edited_or_has_no_room_is_set_aside(ebrig, run, export, prefix, tmp_path):
    write(run.app / "config", "default")
    write(run.app / "share/old", "old")
    ebrig("install", export())
    the_sites = {"config": "edited", "new": "ours", "share/note": "ours"}
    write_all(prefix / APP, the_sites)
    write(run.app / "new", "theirs")
    shutil.rmtree(run.app / "share")
    (tmp_path / "outside").mkdir()
    (run.app / "share").symlink_to(tmp_path / "outside")

    printed = ebrig("install", export("second.tar.zst"), "--force")

    (aside,) = prefix.glob("software/app/*aside*")
    assert (files_in(aside / "1.0"), files_in(prefix / APP)) == (the_sites, files_in(run.app))
    assert all(name in printed.out for name in (str(aside), f"{APP}/config", f"{APP}/share/note"))
    assert (mode_of(aside), os.listdir(tmp_path / "outside")) == (0o700, [])


def test_an_edited_module_file_is_set_aside(ebrig, export, prefix):
    ebrig("install", bundle := export())
    as_built = (module := prefix / "modules/all/app/1.0.lua").read_text()
    write(module, "edited")

    assert ebrig("install", bundle, "--force").code == 0

    (aside,) = prefix.glob("software/app/*aside*")
    assert (files_in(aside), module.read_text()) == ({"modules/all/app/1.0.lua": "edited"}, as_built)


@pytest.mark.parametrize("record", [None, "{cut"])
def test_without_a_record_nothing_is_deleted(ebrig, run, export, prefix, record):
    write(run.app / "old", "old")
    ebrig("install", first := export())
    (prefix / RECORD).write_text(record) if record else (prefix / RECORD).unlink()
    write(prefix / APP / "license.dat", "ours")
    (run.app / "old").unlink()
    write(run.app / "new", "new")
    second = export("second.tar.zst")

    assert ("Nothing to do" in ebrig("install", first).out, ebrig("install", second).code) == (True, 2)
    assert f"{APP}/license.dat" in ebrig("install", second, "--force").out

    (aside,) = prefix.glob("software/app/*aside*")
    assert files_in(aside / "1.0") == {"license.dat": "ours", "old": "old"}
    assert files_in(prefix / APP) == files_in(run.app)


def test_each_update_has_a_new_time_and_fresh_bytecode(ebrig, run, export, prefix):
    times = []
    for number in range(3):
        write(run.app / "m.py", f"print({number})")
        py_compile.compile(run.app / "m.py", invalidation_mode=py_compile.PycInvalidationMode.TIMESTAMP)
        assert ebrig("install", bundle := export(f"{number}.tar.zst"), "--force").code == 0
        if number == 2:
            (prefix / APP / "m.py").unlink()
            assert "Installed" in ebrig("install", bundle).out

        command = [sys.executable, "-vBc", "import m"]
        said = subprocess.run(command, cwd=prefix / APP, capture_output=True, text=True)

        assert (said.stdout, f".pyc matches {prefix / APP}/m.py" in said.stderr) == (f"{number}\n", True)
        assert "Nothing to do" in ebrig("install", bundle).out
        times.append(int((prefix / APP / "m.py").stat().st_mtime))
    assert (len(set(times)), list(prefix.rglob("*aside*"))) == (3, [])


@pytest.mark.parametrize("reduction", ["--module-only", "skipped steps: configure build install"])
def test_a_bundle_of_only_a_module_leaves_the_software(ebrig, run, export, prefix, reduction):
    full, before = export(), files_in(run.app)
    testbed.run("rm", "-r", *run.app.iterdir())
    write(run.app / "easybuild/app-1.0.eb", "name = 'app'")
    with (run.app.parents[2] / "modules/all/app/1.0.lua").open("a") as module:
        module.write('setenv("NEW", "1")')
    hollow = export("hollow.tar.zst", "--allow-partial", status="partial", reductions=[reduction])

    alone, checked = ebrig("install", hollow), ebrig("verify", hollow, "--host", "--out", "checked")
    ebrig("install", full)
    forced = ebrig("install", hollow, "--force")

    assert (alone.code, checked.code, forced.code) == (1, 1, 0)
    assert "has the module app/1.0, but not its software" in alone.out
    assert files_in(prefix / APP) == before
    assert "NEW" in (prefix / "modules/all/app/1.0.lua").read_text()
