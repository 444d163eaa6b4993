import errno
import fcntl
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import pytest

from ebrig.core.files import locks
from ebrig.core.files.ownership import clear_abandoned, held, scratch_prefix
from ebrig.core.files.publishing import scratch_folder
from tests.support.testbed import CHECKOUT


def is_free_for_another_process(file):
    """By a classic fcntl lock, which is what GPFS shares between hosts. It does not see a flock."""
    code = "import fcntl, sys; fcntl.lockf(open(sys.argv[1], 'r+'), fcntl.LOCK_EX | fcntl.LOCK_NB)"
    return not subprocess.run([sys.executable, "-c", code, file], capture_output=True).returncode


def test_a_lock_is_an_fcntl_lock_that_another_thread_neither_gets_nor_breaks(here):
    lock = locks.try_lock(here / "entry")

    with ThreadPoolExecutor() as pool:
        assert pool.submit(locks.try_lock, here / "entry").result() is None
    assert not is_free_for_another_process(here / ".entry.lock")
    lock.close()
    assert is_free_for_another_process(here / ".entry.lock")
    assert (here / ".entry.lock").stat().st_mode & 0o777 == 0o666


def test_a_lock_file_that_its_last_holder_removes_is_made_again(here, monkeypatch):
    take = locks.take

    def take_too_late(*given):
        monkeypatch.setattr(locks, "take", take)
        (here / ".entry.lock").unlink()
        take(*given)

    monkeypatch.setattr(locks, "take", take_too_late)
    lock = locks.try_lock(here / "entry")

    assert locks.try_lock(here / "entry") is None
    lock.close()


def test_only_a_scratch_folder_that_nobody_holds_is_cleared(here):
    (here / f"{scratch_prefix()}left/file").mkdir(parents=True)

    with scratch_folder(here) as live:
        (live / "file").touch()

        assert clear_abandoned(here) and list(here.iterdir()) == [live]


def test_the_agent_ends_when_its_folder_is_let_go(here):
    code = "from agent import lifeline; lifeline.watch('.'); print(flush=True); input()"
    environment = os.environ | {"PYTHONPATH": str(CHECKOUT / "containers")}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}

    with held(here):
        agent = subprocess.Popen([sys.executable, "-B", "-c", code], env=environment, **pipes)
        agent.stdout.readline()
        with pytest.raises(subprocess.TimeoutExpired):
            agent.wait(0.5)

    with agent:
        assert agent.wait(20) == 129


def doctor_on_locks(ebrig, cache):
    checks = json.loads(ebrig("doctor", "--json", "--cache-dir", cache).out)["checks"]
    return next((check["status"], check["detail"]) for check in checks if check["name"] == "locks: cache")


@pytest.mark.parametrize(
    ("mount", "reason"),
    [
        ("gpfs rw,relatime", None),
        ("lustre rw,flock,lazystatfs", None),
        ("nfs rw,vers=3,local_lock=flock", None),
        ("lustre rw,localflock", "lustre with localflock"),
        ("lustre rw,lazystatfs", "lustre without flock"),
        ("nfs rw,vers=3,nolock,local_lock=all", "nfs with nolock"),
        ("nfs4 rw,local_lock=posix", "nfs4 with local_lock=posix"),
        ("fuse.sshfs rw", "fuse.sshfs"),
    ],
)
def test_doctor_says_if_other_hosts_would_not_see_a_lock(ebrig, here, monkeypatch, mount, reason):
    (here / "shär ed").mkdir()
    (here / "link").symlink_to("shär ed")
    table = f"a / nfs nolock 0 0\nb {here}/shär\\040ed {mount} 0 0\nc {here}/shär nfs nolock 0 0\n"
    (here / "mounts").write_text(table, encoding="utf-8")
    monkeypatch.setattr(locks, "_MOUNTS", here / "mounts")

    status, detail = doctor_on_locks(ebrig, here / "link/cache")

    assert (status, detail.endswith(f": {reason}")) == (("problem", True) if reason else ("ok", False))


def test_a_filesystem_without_locks_is_named_and_nothing_on_it_counts_as_abandoned(ebrig, here, monkeypatch):
    def refuse(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    (here / f"{scratch_prefix()}live/file").mkdir(parents=True)
    monkeypatch.setattr(fcntl, "fcntl", refuse)

    status, detail = doctor_on_locks(ebrig, here)

    assert status == "problem" and detail.endswith("No locks available")
    assert not clear_abandoned(here)
    with pytest.raises(OSError, match="Locking failed"):
        locks.try_lock(here / "entry")


def test_a_folder_that_is_held_with_flock_alone_is_not_taken_for_abandoned(here):
    (folder := here / f"{scratch_prefix()}build").mkdir()
    (folder / "object.o").touch()
    fcntl.flock(descriptor := os.open(folder, os.O_RDONLY), fcntl.LOCK_EX)

    assert not clear_abandoned(here)
    os.close(descriptor)
    assert clear_abandoned(here) and not folder.exists()
