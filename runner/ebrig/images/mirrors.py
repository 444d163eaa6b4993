"""The archives that --mirror replaces, which may be snapshots of an earlier day."""

import re
from collections.abc import Mapping, Sequence

from ebrig.core.errors import unknown
from ebrig.images.catalog import OperatingSystem, archives

STAMP = "[0-9]{8}T[0-9]{6}Z"  # how the address of a snapshot of Debian or Ubuntu ends


def main_archive(system: OperatingSystem, arch: str) -> str:
    if system.distribution == "ubuntu" and arch != "x86_64":
        return "ubuntu-ports"
    if system.keep_repositories or not system.repositories:
        return {"apt": system.distribution, "zypper": "opensuse"}.get(system.package_manager, "ubi")
    first = next(iter(system.repositories.values())).urls[0]
    return first.removeprefix("{").partition("}")[0]


def by_archive(system: OperatingSystem, arch: str, entries: Sequence[str]) -> dict[str, str]:
    """An address with no archive's name replaces the system's main archive."""
    mirrors = {}
    for entry in entries:
        name, _, address = entry.rpartition("=")
        if name and name not in archives():
            raise unknown("archive", name, archives(), "--mirror")
        mirrors[name or main_archive(system, arch)] = address.rstrip("/")
    # Today's security updates would not fit the packages of a snapshot.
    if snapshot := re.fullmatch(rf"(.*/debian)(/{STAMP})", mirrors.get("debian", "")):
        mirrors.setdefault("debian-security", f"{snapshot[1]}-security{snapshot[2]}")
    return mirrors


def has_snapshot(mirrors: Mapping[str, str]) -> bool:
    return any(re.search(f"/{STAMP}$", address) for address in mirrors.values())


def suites(system: OperatingSystem, arch: str, mirrors: Mapping[str, str]) -> list[tuple[str, str]]:
    """The address and the name of each apt suite that these mirrors may have."""
    main = main_archive(system, arch)
    homes = {"": main, "-updates": main, "-security": "debian-security" if main == "debian" else main}
    return [
        (mirrors[name], system.suite + end) for end, name in homes.items() if system.suite and name in mirrors
    ]


def minor_releases(mirrors: Mapping[str, str]) -> dict[str, str]:
    """A vault has a folder such as 9.3 where the archive has 9. For each such mirror, that major release."""
    ends = {name: re.search(r"/(\d+)\.\d+$", address) for name, address in mirrors.items()}
    return {name: end[1] for name, end in ends.items() if end}
