"""Their OS and CPU, in the catalogue's and archspec's terms."""

import re
import tomllib
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import Any

from ebrig.core.host import cpu
from ebrig.core.report import System
from ebrig.core.text import version_numbers
from ebrig.images.catalog import OperatingSystem
from ebrig.reproduce.result import Match

# An entry that is not held at a minor release follows the last one.
_LAST_MINOR = 10
_NEWEST_GLIBC = 99


@cache
def _facts() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("facts.toml").read_text())


def _model(system: System) -> str:
    return " ".join(re.sub(r"\((R|TM)\)|[®™]", " ", system.cpu_model or "", flags=re.IGNORECASE).split())


def _looked_up(table: str, text: str) -> str | None:
    return next((name for key, name in _facts()[table].items() if re.search(key, text, re.IGNORECASE)), None)


def microarchitecture(system: System) -> str | None:
    name = _facts()["tags"].get(system.microarch, system.microarch)
    name = name if name in cpu.targets() else None
    if not name or cpu.is_generic(name):
        gpus = " ".join(gpu.model for gpu in system.gpus or [])
        name = _looked_up("processors", _model(system)) or _looked_up("superchips", gpus) or name
    return name if name in cpu.targets(system.arch) else None


def native_flags(system: System, target: str) -> str:
    """What -march=native meant on their CPU, which is of that target."""
    server = _facts()["servers"].get(target)
    if server and re.search(server["models"], _model(system), re.IGNORECASE):
        return f"-march={server['march']}"
    return re.sub(r" -mtune=\S+", "", cpu.gcc_flags(target))


def architecture(system: System) -> str | None:
    target = microarchitecture(system)
    return system.arch or (
        cpu.architecture_of(target) if target else _looked_up("architectures", _model(system))
    )


def _distribution(name: str | None) -> dict[str, Any]:
    named = (each for each in _facts()["distributions"] if re.search(each["names"], (name or "").lower()))
    return next(named, {})


def _release(system: System) -> tuple[int, ...]:
    """Of a derivative, its parent's."""
    printed = re.match(r"(\d{1,4})(?:(?:\.|[_ -]SP)\d{1,4})?", system.os_version or "")
    if printed and (parents := _distribution(system.os_name).get("releases")):
        return version_numbers(parents.get(printed[1], ""))
    return version_numbers(printed[0]) if printed else ()


def _came_with(table: str, system: System) -> int | None:
    releases = _facts()[table].get(_distribution(system.os_name).get("family"), {})
    reached = [number for first, number in releases.items() if version_numbers(first) <= _release(system)]
    return reached[-1] if reached else None


def glibc(system: System) -> str | None:
    """As printed, or else the one that this release came with."""
    printed, usual = re.match(r"2\.\d{1,3}", system.glibc or ""), _came_with("glibc", system)
    return printed[0] if printed else f"2.{usual}" if usual else None


def gcc(system: System) -> str | None:
    """Likewise. With a module loaded, a report prints that compiler, so `nearest` prefers the usual one."""
    printed, usual = re.match(r"\d{1,2}(\.\d{1,3})*", system.gcc or ""), _came_with("gcc", system)
    return printed[0] if printed else str(usual) if usual else None


def nearest(system: System, entries: Iterable[OperatingSystem]) -> OperatingSystem:
    """Their release, if the catalogue has it. Else glibc and GCC count before the package family."""
    distribution, release = _distribution(system.os_name), _release(system)
    uses_rpm = distribution.get("family") not in ("debian", "ubuntu") if distribution else None
    wanted_glibc = version_numbers(glibc(system) or f"2.{_NEWEST_GLIBC}")[1]
    wanted_gcc = _came_with("gcc", system) or next(iter(version_numbers(gcc(system) or "")), None)

    def distance(entry: OperatingSystem) -> tuple[object, ...]:
        own = version_numbers(entry.release)
        is_their_release = _family(entry) == distribution.get("family") and own[:1] == release[:1]
        minor = [*release[1:], _LAST_MINOR][0] if is_their_release else _LAST_MINOR
        gcc_gap = abs(version_numbers(entry.gcc)[0] - wanted_gcc) if entry.gcc and wanted_gcc else 0
        return (
            not is_their_release,
            abs(version_numbers(entry.glibc)[1] - wanted_glibc) + (0 if is_their_release else gcc_gap),
            uses_rpm not in (None, entry.uses_rpm),
            (entry.stands_in_for or entry.distribution) != distribution.get("id"),
            abs([*own[1:], _LAST_MINOR][0] - minor),
            entry.stands_in_for is not None,
            version_numbers(entry.id) != release,
        )

    return min(entries, key=distance)


def _family(entry: OperatingSystem) -> str:
    return str(_distribution(entry.distribution).get("family", entry.distribution))


def how_alike(system: System, entry: OperatingSystem) -> Match:
    distribution, release = _distribution(system.os_name), _release(system)
    if not system.os_name or (distribution and not glibc(system)):
        return "unknown"
    own = version_numbers(entry.release)
    if distribution.get("family") != _family(entry):
        return "close" if glibc(system) == entry.glibc else "different"
    if release[:1] != own[:1]:
        return "different"
    # Debian's point releases differ by fixes alone.
    same_minor = entry.distribution == "debian" or (*release, _LAST_MINOR)[1] == (*own, _LAST_MINOR)[1]
    is_itself = entry.distribution in system.os_name.lower().replace("red hat", "rhel").replace(" ", "-")
    return "same" if same_minor and is_itself and not entry.note else "close"
