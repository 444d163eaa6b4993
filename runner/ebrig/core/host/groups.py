"""This host's Unix groups. Only their names mean the same on another host."""

import grp
import os
import shlex
from contextlib import suppress
from pathlib import Path

from ebrig.core.host import machine
from ebrig.core.process import capture


def own() -> dict[str, int]:
    """Those of this process that have a name. Its primary group is first."""
    named = {}
    for gid in [os.getgid(), *sorted(os.getgroups())]:
        with suppress(KeyError):
            named[grp.getgrgid(gid).gr_name] = gid
    return named


def id_of(name: str | None) -> int | None:
    with suppress(KeyError, ValueError):
        return grp.getgrnam(name).gr_gid if name else None
    return None


def obstacle(name: str) -> tuple[str, str] | None:
    """Why this user cannot give files to the group, and the remedy. Root may give them to any."""
    gid, user = id_of(name), machine.user_name()
    if gid is None:
        return (
            "this host has no such group",
            f"An administrator can add it with: groupadd {shlex.quote(name)}",
        )
    if os.getuid() and gid not in (os.getgid(), *os.getgroups()):
        remedy = f"Log in again after an administrator has run: usermod -aG {shlex.quote(name)} {user}"
        return f"{user} is not in it", remedy
    return None


def give(folder: Path, name: str) -> None:
    """With all that is in it. No link is followed."""
    if (answer := capture(["chgrp", "-hR", "--", name, str(folder)])).returncode:
        raise OSError(answer.stderr[:500].strip())
