"""Their OS and CPU, in the catalogue's and archspec's terms."""

import re
import tomllib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from ebrig.catalog import OperatingSystem
from ebrig.host import cpu
from ebrig.model.report import System
from ebrig.model.text import version_numbers

# An entry that is not held at a minor release follows the last one.
_LAST_MINOR = 10
_NEWEST_GLIBC = 99


@cache
def _facts() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("facts.toml").read_text())


def _looked_up(table: str, system: System) -> str | None:
    model = " ".join(re.sub(r"\((R|TM)\)", " ", system.cpu_model or "", flags=re.IGNORECASE).split())
    return next((name for key, name in _facts()[table].items() if re.search(key, model, re.IGNORECASE)), None)


def microarchitecture(system: System) -> str | None:
    tag = _facts()["tags"].get(system.microarch, system.microarch)
    tag = tag if tag in cpu.targets() else None
    name = _looked_up("processors", system) or tag if not tag or cpu.is_generic(tag) else tag
    return name if name in cpu.targets(system.arch) else None


def architecture(system: System) -> str | None:
    target = microarchitecture(system)
    return system.arch or (cpu.architecture_of(target) if target else _looked_up("architectures", system))


def _distribution(system: System) -> dict[str, str]:
    name = (system.os_name or "").lower()
    return next((each for each in _facts()["distributions"] if re.search(each["names"], name)), {})


def _release(system: System) -> tuple[int, ...]:
    printed = re.match(r"\d{1,4}(?:(?:\.|_SP)\d{1,4})?", system.os_version or "")
    return version_numbers(printed[0]) if printed else ()


def glibc(system: System) -> str | None:
    """As printed, or else the one that this release came with."""
    if printed := re.match(r"2\.\d{1,3}", system.glibc or ""):
        return printed[0]
    releases = _facts()["glibc"].get(_distribution(system).get("family"), {})
    reached = [minor for first, minor in releases.items() if version_numbers(first) <= _release(system)]
    return f"2.{reached[-1]}" if reached else None


def nearest(system: System, entries: Iterable[OperatingSystem]) -> OperatingSystem:
    distribution, known = _distribution(system), glibc(system)
    uses_rpm = distribution.get("family") not in ("debian", "ubuntu") if distribution else None
    wanted_glibc = version_numbers(known)[1] if known else _NEWEST_GLIBC
    has_own_numbering = distribution.get("family") not in ("el", "debian", "ubuntu")
    minor = _LAST_MINOR if has_own_numbering else [*_release(system)[1:], _LAST_MINOR][0]

    def distance(entry: OperatingSystem) -> tuple[object, ...]:
        return (
            uses_rpm not in (None, entry.uses_rpm),
            abs(version_numbers(entry.glibc)[1] - wanted_glibc),
            (entry.stands_in_for or entry.distribution) != distribution.get("id"),
            abs([*version_numbers(entry.release)[1:], _LAST_MINOR][0] - minor),
            entry.stands_in_for is not None,
            version_numbers(entry.id) != _release(system),
        )

    return min(entries, key=distance)


def how_alike(system: System, entry: OperatingSystem) -> str:
    distribution, release = _distribution(system), _release(system)
    if not system.os_name or (distribution and not glibc(system)):
        return "unknown"
    if distribution.get("family") != ("el" if entry.uses_rpm else entry.distribution):
        return "close" if glibc(system) == entry.glibc else "different"
    own = version_numbers(entry.release)
    if release[:1] != own[:1]:
        return "different"
    # Debian's point releases differ by fixes alone.
    same_minor = entry.distribution == "debian" or (*release, _LAST_MINOR)[1] == (*own, _LAST_MINOR)[1]
    is_itself = re.search(entry.distribution, system.os_name.lower().replace("red hat", "rhel"))
    return "same" if same_minor and is_itself and not entry.note else "close"
