"""An install, a removal and a rollback happen whole or not at all, whatever stops them."""

import errno
import itertools
import json
import os
import re
import shutil
import signal
import subprocess
import sys

import pytest

from tests.support import testbed
from tests.support.bundles import state_of, write

APP = "software/app/1.0"
CHANGING = re.compile(r"os\.(rename|mkdir|remove|rmdir|symlink|link|chmod|chown|utime|setxattr)")


def kill():
    os.kill(os.getpid(), signal.SIGKILL)


def fail():
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))


def stopped_at(step, stop, command):
    """Stops a child before that one of its calls which change a file. False if it made fewer."""
    reader, writer = os.pipe()
    if not (child := os.fork()):
        calls = itertools.count()

        def watch(event, arguments):
            is_writing = event == "open" and arguments[2] & (os.O_WRONLY | os.O_RDWR)
            if (CHANGING.fullmatch(event) or is_writing) and next(calls) == step:
                os.write(writer, b"stopped")
                stop()

        try:
            sys.dont_write_bytecode = True
            sys.addaudithook(watch)
            command()
        finally:
            os._exit(0)
    os.close(writer)
    os.waitpid(child, 0)
    with open(reader, "rb") as pipe:
        return bool(pipe.read())


def seen_by_users(state):
    """Each module that is there, with its own text and all its software."""
    return {
        (
            name,
            state[path],
            tuple(sorted(each for each in state.items() if each[0].startswith(f"software/{name}/1.0"))),
        )
        for name in ("lib", "app")
        if (path := f"modules/all/{name}/1.0.lua") in state
    }


@pytest.fixture
def prepare(ebrig, run, export, prefix):
    """Makes the tree on which a kind of change starts, and returns the words of that change."""

    def prepare(kind):
        modules = run.app.parents[2] / "modules"
        (modules / "bio/app").mkdir(parents=True)
        (modules / "bio/app/1.0.lua").symlink_to(prefix / "modules/all/app/1.0.lua")
        write(modules / "all/app/.modulerc.lua", 'module_version("app/1.0", "1")\n')
        old = export("old.tar.zst")
        prefix.mkdir(parents=True)
        if kind == "first install":
            return ["install", old]
        assert ebrig("install", old).code == 0
        write(prefix / APP / "bin/license.dat", "ours")
        write(prefix / APP / "done", "edited")
        shutil.rmtree(modules / "bio")
        write(run.app / "more", "new")
        write(modules / "all/app/1.0.lua", (modules / "all/app/1.0.lua").read_text() + "-- new\n")
        updating = ["install", export("new.tar.zst"), "--force"]
        if kind == "update":
            return updating
        assert ebrig(*updating).code == 0
        write(prefix / APP / "later", "ours too")
        removing = ["site", "remove", prefix, "app/1.0", "lib/1.0", "--yes"]
        if kind == "rollback of a removal":
            assert ebrig(*removing).code == 0
        return removing if kind == "removal" else ["site", "rollback", prefix, "--yes"]

    return prepare


@pytest.mark.parametrize("stop", [kill, pytest.param(fail, marks=pytest.mark.slow)])
@pytest.mark.parametrize("kind", ["first install", "update", "removal", "rollback", "rollback of a removal"])
def test_stopped_at_any_step_it_leaves_the_old_tree_or_the_new(ebrig, prepare, prefix, here, kind, stop):
    words = prepare(kind)
    old = state_of(prefix)
    testbed.run("cp", "-a", prefix, here / "start")
    assert ebrig(*words).code == 0
    new, outcomes = state_of(prefix), []

    for step in itertools.count():
        shutil.rmtree(prefix)
        testbed.run("cp", "-a", here / "start", prefix)
        if not stopped_at(step, stop, lambda: ebrig(*words)):
            break
        assert seen_by_users(state_of(prefix)) <= seen_by_users(old) | seen_by_users(new), step

        assert ebrig("site", "rollback", prefix, "--forget", "--yes").code == 0

        settled = state_of(prefix, with_hidden=True)
        assert settled in (old, new), step
        outcomes.append(settled == new)
    assert (old != new, step > 15, set(outcomes)) == (True, True, {False, True})
    assert stop is fail or outcomes == sorted(outcomes)


@pytest.fixture
def kill_when(ebrig, prefix, here):
    def kill_when(words, is_reached):
        testbed.run("cp", "-a", prefix, here / "start")
        for step in itertools.count():
            assert stopped_at(step, kill, lambda: ebrig(*words))
            if is_reached():
                return
            shutil.rmtree(prefix)
            testbed.run("cp", "-a", here / "start", prefix)

    return kill_when


def test_a_rollback_after_an_early_kill_spares_the_change_before(ebrig, prepare, kill_when, prefix):
    words, old = prepare("update"), state_of(prefix, with_hidden=True)
    kill_when(words, lambda: any(prefix.glob("software/app/*~")))

    assert "before it had changed anything" in ebrig("site", "rollback", prefix, "--yes").out
    assert state_of(prefix, with_hidden=True) == old
    assert (ebrig("site", "rollback", prefix, "--yes").code, (prefix / APP).exists()) == (0, False)


def test_a_killed_install_is_finished_once_and_can_be_taken_back(
    ebrig, prepare, kill_when, prefix, here, monkeypatch
):
    words, old = prepare("update"), state_of(prefix)
    kill_when(words, lambda: not (prefix / APP).exists())
    monkeypatch.setenv("EBRIG_AFTER_INSTALL", "/bin/sh -c 'echo ran >> calls'")
    halfway = state_of(prefix, with_hidden=True)

    assert "was interrupted" in ebrig(*words, "--dry-run").out
    assert state_of(prefix, with_hidden=True) == halfway
    assert "interrupted install of app/1.0 is now done" in ebrig(*words).out
    assert ((prefix / APP / "more").exists(), (here / "calls").read_text()) == (True, "ran\n")
    assert (ebrig("site", "rollback", prefix, "--yes").code, state_of(prefix)) == (0, old)


def test_a_command_that_reads_the_tree_finishes_a_killed_change(ebrig, prepare, kill_when, prefix):
    kill_when(prepare("update"), lambda: not (prefix / APP).exists())

    printed = ebrig("site", "list", prefix, "--json")

    assert [each["module"] for each in json.loads(printed.out)["modules"]] == ["app/1.0", "lib/1.0"]
    assert ("is now done" in printed.err, (prefix / APP / "more").exists()) == (True, True)


@pytest.fixture
def mount():
    mounted = []

    def mount(folder, size):
        folder.mkdir(parents=True, exist_ok=True)
        command = ["mount", "-t", "tmpfs", "-o", f"size={size},mode=755", "tmpfs", folder]
        if subprocess.run(command, capture_output=True).returncode:
            pytest.skip("This user cannot mount a tmpfs.")
        mounted.append(folder)

    yield mount
    for folder in reversed(mounted):
        testbed.run("umount", folder)


def test_a_full_disk_leaves_the_old_tree(ebrig, run, export, prefix, mount):
    mount(prefix, "1m")
    assert ebrig("install", export()).code == 0
    write(run.app / "large", bytes(20_000))
    bundle, old, codes = export("new.tar.zst"), state_of(prefix, with_hidden=True), []

    for free_pages in range(99):
        disk = os.statvfs(prefix)
        write(prefix / "filler", bytes((disk.f_bavail - free_pages) * disk.f_frsize))
        printed = ebrig("install", bundle, "--force")
        (prefix / "filler").unlink()
        if not printed.code:
            break
        assert ("No space left" in printed.err, state_of(prefix, with_hidden=True)) == (True, old)
        codes.append(printed.code)

    assert (set(codes), (prefix / APP / "large").exists()) == ({3}, True)
    disk = os.statvfs(prefix)
    write(prefix / "filler", bytes(disk.f_bavail * disk.f_frsize))
    assert ebrig("site", "rollback", prefix, "--forget", "--yes").code == 0
    assert os.statvfs(prefix).f_bavail > 0


def test_the_parts_of_a_prefix_may_be_several_filesystems(ebrig, run, export, prefix, mount):
    for part in ("software", "software/app", "modules"):
        mount(prefix / part, "1m")
    states = []
    for text in ("first", "second"):
        write(run.app / "done", text)
        assert ebrig("install", export(f"{text}.tar.zst"), "--force").code == 0
        states.append(state_of(prefix))

    assert (ebrig("site", "rollback", prefix, "-y").code, state_of(prefix)) == (0, states[0])
    assert (ebrig("site", "remove", prefix, "app/1.0", "-y").code, (prefix / APP).exists()) == (0, False)
    assert (ebrig("site", "rollback", prefix, "-y").code, state_of(prefix)) == (0, states[0])


@pytest.mark.parametrize("state", ["moving", "kept", "spent"])
@pytest.mark.parametrize("folder", ["door", "../../outside", "{outside}"])
def test_a_journal_cannot_reach_outside_the_prefix(ebrig, prefix, tmp_path, folder, state):
    for name in ("kept", ".ebrig-1-1~"):
        write(tmp_path / "outside" / name, "mine")
    prefix.mkdir(parents=True)
    (prefix / "door").symlink_to(tmp_path / "outside")
    folder, before = folder.format(outside=tmp_path / "outside"), state_of(tmp_path / "outside", True)
    moves = [
        {"path": f"{folder}/kept", "spare": ".ebrig-1-0~", "is_inward": state == "kept"},
        {"path": "new", "spare": f"{folder}/.ebrig-1-1~", "is_inward": state != "kept"},
    ]
    change = {"format_version": 1, "kind": "install", "modules": [], "at": "", "moves": moves}
    write(prefix / f".ebrig.change-1.{state}", json.dumps(change))

    codes = [ebrig("site", "rollback", prefix, "-y", *more).code for more in ([], ["--forget"])]

    assert (codes[0] in (2, 3), state_of(tmp_path / "outside", True)) == (True, before)
