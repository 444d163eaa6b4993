"""Bind mounts, prepared in the same way for every engine."""

import csv
import io
from collections.abc import Iterable
from pathlib import Path, PurePosixPath

from ebrig.core.container import ContainerSpec, Mount
from ebrig.engines.identity import User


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
    groups = {number: f"group{number}:x:{number}:" for number in user.groups}
    groups |= {65534: "nogroup:x:65534:", 0: "root:x:0:", gid: f"{name}:x:{gid}:"}
    groups |= {-1: "root:x:0:"} if uid and not gid else {}  # root's stand-in has its group, under both names
    mounts = []
    for file, entries in (("passwd", users), ("group", groups)):
        (spec.scratch / file).write_text("\n".join(entries.values()) + "\n")
        (spec.scratch / file).chmod(0o644)
        mounts.append(Mount(Path(spec.scratch, file), f"/etc/{file}"))
    targets = [mount.target for mount in spec.mounts]
    if uid and "/root" not in targets and any(target.startswith("/root/") for target in targets):
        # The image's own is closed, and would hide what is mounted below it.
        (spec.scratch / "root").mkdir(exist_ok=True)
        mounts.append(Mount(spec.scratch / "root", "/root", writable=True))
    return mounts
