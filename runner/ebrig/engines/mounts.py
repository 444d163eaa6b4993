"""Bind mounts, prepared in the same way for every engine."""

import csv
import grp
import io
import os
import shlex
from collections.abc import Iterable
from pathlib import PurePosixPath

from ebrig.core.container import ContainerSpec, Mount
from ebrig.core.host import groups
from ebrig.engines.identity import User

_GROUPS_COMMAND, _ROOTS_HOME = PurePosixPath("/usr/local/bin/groups"), PurePosixPath("/root")


def prepare(mounts: Iterable[Mount]) -> list[Mount]:
    """Order them outside in, and make the nested mount points: Docker would make those as root."""
    ordered = sorted(mounts, key=lambda mount: PurePosixPath(mount.target).parts)
    enclosing: list[Mount] = []
    for mount in ordered:
        target = PurePosixPath(mount.target)
        while enclosing and not target.is_relative_to(enclosing[-1].target):
            enclosing.pop()
        if enclosing and enclosing[-1].writable:
            point = enclosing[-1].source / target.relative_to(enclosing[-1].target)
            point.parent.mkdir(parents=True, exist_ok=True)
            if mount.source.is_dir():
                point.mkdir(exist_ok=True)
            elif not point.exists():
                point.touch()
        enclosing.append(mount)
    return ordered


def as_option(mount: Mount) -> str:
    """The value of --mount for Podman and Apptainer. It is CSV, so any path can be quoted."""
    fields = ["type=bind", f"source={mount.source}", f"destination={mount.target}"]
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(fields if mount.writable else [*fields, "ro"])
    return line.getvalue()


def accounts(spec: ContainerSpec, user: User) -> list[Mount]:
    """A passwd and a group file that name this user: programs fail on a uid that has no entry."""
    uid, gid, name, home = user.uid, user.gid, user.name_in(spec), spec.environment.get("HOME", "/")
    users = {65534: "nobody:x:65534:65534::/:/bin/false", 0: "root:x:0:0::/root:/bin/sh"}
    users[uid] = f"{name if uid else 'root'}:x:{uid}:{gid}::{home}:/bin/bash"
    joined = _joined_groups(spec, user)
    others = {"root": 0, "nogroup": 65534} | _only_for_root()
    others |= {f"group{number}": number for number in user.groups - {*joined.values(), *others.values()}}
    entries = [f"{group}:x:{number}:{name if uid else 'root'}" for group, number in joined.items()]
    entries += [f"{group}:x:{number}:" for group, number in others.items() if group not in joined]
    files = {"/etc/passwd": list(users.values()), "/etc/group": entries}
    targets = [PurePosixPath(mount.target) for mount in spec.mounts]
    # Lmod asks this command, and a rootless container cannot have the ids of further groups.
    if len(joined.keys() - {user.name, "root"} | {*spec.groups}) > 1 and not any(
        map(_GROUPS_COMMAND.is_relative_to, targets)
    ):
        files[str(_GROUPS_COMMAND)] = ["#!/bin/sh", f'echo "${{1:+$1 : }}"{shlex.quote(" ".join(joined))}']
    mounts = []
    for target, lines in files.items():
        (file := spec.scratch / PurePosixPath(target).name).write_text("\n".join(lines) + "\n")
        file.chmod(0o644 if target.startswith("/etc/") else 0o755)
        mounts.append(Mount(file, target))
    if uid and _ROOTS_HOME not in targets and any(_ROOTS_HOME in target.parents for target in targets):
        # The image's own is closed, and would hide what is mounted below it.
        (spec.scratch / "root").mkdir(exist_ok=True)
        mounts.append(Mount(spec.scratch / "root", str(_ROOTS_HOME), writable=True))
    return mounts


def _joined_groups(spec: ContainerSpec, user: User) -> dict[str, int]:
    """The first names the user's own id, as after newgrp: no container may change its group."""
    own = groups.own()
    usual = user.name_in(spec) if spec.user_name else next(iter(own), user.name)
    first = next(iter(spec.groups), usual)
    joined = {first: user.gid} | {
        name: own.get(name, user.gid) for name in [*own, *spec.groups] if name != first
    }
    return {name: user.gid if number == os.getgid() else number for name, number in joined.items()}


def _only_for_root() -> dict[str, int]:
    """Root may give its files to any group, without being in it. Those below 100 are the system's."""
    listed = [] if os.getuid() else grp.getgrall()
    return {each.gr_name: each.gr_gid for each in listed if each.gr_gid >= 100}
