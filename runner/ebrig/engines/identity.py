"""Whom a container runs as. That is the caller, unless the caller is root: many test suites refuse root."""

import os
import re
import shutil
import stat
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from ebrig.core.container import USER_NAME, ContainerSpec, Mount
from ebrig.core.files import outputs
from ebrig.core.host import machine
from ebrig.core.process import capture

# No host is likely to have given it to a person, and a user namespace of the usual size holds it.
STAND_IN_UID = 65532


@dataclass(frozen=True)
class User:
    uid: int
    gid: int
    name: str
    groups: frozenset[int] = frozenset()  # besides its own

    def name_in(self, spec: ContainerSpec) -> str:
        is_renamed = self.uid and re.fullmatch(r"\w[\w.@-]*", spec.user_name or "")
        return str(spec.user_name) if is_renamed else self.name

    def variables(self, spec: ContainerSpec) -> dict[str, str]:
        return dict.fromkeys(["USER", "LOGNAME"], self.name_in(spec))


def caller() -> User:
    return User(os.getuid(), os.getgid(), machine.user_name(), frozenset(os.getgroups()))


@contextmanager
def user_for(spec: ContainerSpec, mounts: Sequence[Mount]) -> Iterator[User]:
    """Root's stand-in has root's groups, and owns the writable folders for as long as this lasts."""
    if os.getuid() or spec.needs_root:
        yield caller()
        return
    statuses = {mount: mount.source.stat() for mount in mounts}
    # In a group's cache, folders belong to that group.
    groups = {status.st_gid for status in statuses.values() if not status.st_mode & stat.S_IROTH}
    owners = {mount.source: statuses[mount].st_uid for mount in mounts if mount.writable}
    is_closed = any(_is_roots_alone(statuses[mount], groups) for mount in mounts if not mount.writable)
    try:
        # Root may not give files away on NFS, or in a user namespace that holds only itself.
        if is_closed or not all(_give(folder, STAND_IN_UID) for folder in owners):
            _give_back(owners)
            yield caller()
        else:
            yield User(STAND_IN_UID, os.getgid(), USER_NAME, caller().groups | groups)
    finally:
        _give_back(owners)


def for_root_alone(path: Path, depth: int = 1000) -> Path | None:
    """A file or folder here that root can use and its stand-in cannot. None if the caller is not root."""
    if os.getuid():
        return None
    pending, groups = [(path.resolve(), 0)], {os.getgid(), *os.getgroups()}
    while pending:
        current, level = pending.pop()
        status = current.lstat()
        if _is_roots_alone(status, groups):
            return current
        if stat.S_ISDIR(status.st_mode) and level < depth and os.access(current, os.R_OK | os.X_OK):
            pending += [(entry, level + 1) for entry in current.iterdir()]
    return None


def copy_for_stand_in(source: Path, destination: Path) -> None:
    """Into a folder that other users of the host cannot enter."""
    destination.parent.mkdir(parents=True, exist_ok=True)
    if source.is_dir():
        shutil.copytree(source, destination, symlinks=True, ignore=outputs.among)
    else:
        shutil.copy2(source, destination)
    capture(["chmod", "-R", "a+rX", str(destination)]).check_returncode()


def _is_roots_alone(status: os.stat_result, groups: set[int]) -> bool:
    own, shared = status.st_mode >> 6, status.st_mode >> 3 if status.st_gid in groups else status.st_mode
    # A socket is of use only to those who may write to it.
    needed = os.R_OK | os.X_OK | (os.W_OK if stat.S_ISSOCK(status.st_mode) else 0)
    return status.st_uid == 0 and bool(own & needed & ~shared)


def _give_back(owners: dict[Path, int]) -> None:
    for folder, uid in owners.items():
        if folder.stat().st_uid != uid:
            _give(folder, uid)


def _give(folder: Path, uid: int) -> bool:
    return not capture(["chown", "-hR", str(uid), f"{folder}/"]).returncode
