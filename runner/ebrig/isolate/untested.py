"""What may matter to a failure, and no trial on this host can vary."""

import platform
from collections.abc import Iterator

from ebrig.core.host import cpu, machine
from ebrig.core.text import at_most
from ebrig.isolate import setups
from ebrig.isolate.sides import Side
from ebrig.reports import comparison

_OF_A_HOST = ("kernel", "arch", "cpu", "cpu model", "gpu", "gpu driver")
# These say where a file comes from, and every trial finds it in its own way.
_ONLY_A_PLACE = ("--sources", "--base-image", "--mirror", "--ca-certificate")
_MOST_NAMED = 8


def between(passing: Side, failing: Side) -> Iterator[str]:
    compared = comparison.compare([passing.report, failing.report])
    differences = {each.aspect: each.values for each in compared.differences}
    varied = ("gpu", "gpu driver") if passing.setup.get(setups.GPUS) != failing.setup.get(setups.GPUS) else ()
    for name in (name for name in _OF_A_HOST if name in differences and name not in varied):
        yield f"{name}: {differences[name][1]} where it fails, {differences[name][0]} where it passes"
    for name in dict.fromkeys([*failing.left_out, *passing.left_out]):
        is_in_both = name in failing.left_out and name in passing.left_out
        if name not in _ONLY_A_PLACE and (not is_in_both or name.startswith("--env")):
            yield f"{name}, whose value ebrig cannot take from the report"
    if passing.guessed_easybuild or failing.guessed_easybuild:
        yield "the exact version of EasyBuild, which ebrig had to guess"
    if not (passing.is_a_run and failing.is_a_run) and (names := _named("variable", differences)):
        yield f"variables that differ, which ebrig does not take from a report: {names}"
    has_one_image = all(
        passing.setup.get(part) == failing.setup.get(part)
        for part in passing.setup | failing.setup
        if part.aspect in ("os", "package")
    )
    if any(side.report.image and side.report.image.derived for side in (passing, failing)):
        # A report also lists the OS dependencies of its other builds.
        differences = {aspect: values for aspect, values in differences.items() if "absent" not in values}
    if has_one_image and (names := _named("package", differences)):
        yield f"OS packages that differ between their images: {names}"


def of_their_host(side: Side) -> Iterator[str]:
    """How the build in a report differs from every trial."""
    system = side.report.system
    ours = {"kernel": platform.release(), "arch": machine.architecture(), "cpu_model": cpu.model()}
    for name, value in ours.items():
        if (theirs := getattr(system, name)) != value and (theirs or system.hostname != platform.node()):
            yield f"{name.replace('_', ' ')}: {theirs or 'unknown'} there, {value} here"
    if system.gpus and (setups.GPUS not in side.setup or system.hostname != platform.node()):
        yield f"their GPU and its driver: {system.gpus[0].model}, {system.gpus[0].driver}"
    yield from (
        f"{name}, whose value ebrig cannot take from the report"
        for name in side.left_out
        if name not in _ONLY_A_PLACE
    )
    if not side.is_a_run:
        yield "their variables, OS packages and installed dependencies, which a report does not provide"


def _named(kind: str, differences: dict[str, list[str | None]]) -> str:
    names = [aspect.removeprefix(f"{kind} ") for aspect in differences if aspect.startswith(f"{kind} ")]
    return ", ".join(at_most(_MOST_NAMED, names))
