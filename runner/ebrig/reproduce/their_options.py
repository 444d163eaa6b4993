"""Their EasyBuild options. A report is a stranger's text, so only known ones with plain values pass."""

import re
from dataclasses import dataclass, field

from ebrig.core import easybuild_options
from ebrig.core.easybuild_options import Value
from ebrig.core.host import machine
from ebrig.core.report import Report
from ebrig.easybuild.arguments import CHANGES

# Flags that name a CPU or its features, for one compiler or for several.
_FLAG = r"-?(?:m(?!llvm)[a-z][\w.=+-]*|a?x[A-Z][\w,-]*|xhost|fma|tp=[\w-]+|O[0-3])"
_TARGET = rf"(?:\w+:)?(?:GENERIC|{_FLAG}(?: +{_FLAG})*|)"
_OPTARCH = re.compile(rf"{_TARGET}(?:;{_TARGET})*", re.ASCII)
# These are listed when set, though a full configuration does not say whether they were typed.
_TELLING = (
    *("hooks", "include-easyblocks", "include-toolchains", "include-module-naming-schemes", "sysroot"),
    *("mpi-cmd-template", "external-modules-metadata", "modules-header", "modules-footer", "rpath-filter"),
    *("rpath-override-dirs", "try-amend", "amend", "use-ccache", "ignore-osdeps", "use-existing-modules"),
)
_TAKEN_ELSEWHERE = (*CHANGES, "pr-target-account")


@dataclass
class CarriedOptions:
    arguments: list[str] = field(default_factory=list)
    left_out: list[str] = field(default_factory=list)  # by name alone, as a value may be a secret
    optarch: str | None = None
    commits: list[str] = field(default_factory=list)  # as arguments
    are_known: bool = False


def carry(report: Report) -> CarriedOptions:
    info = report.easybuild
    typed = easybuild_options.settings_in([*report.reductions, *info.command_line])
    variables = [
        name.removeprefix("EASYBUILD_") for name in info.environment if name.startswith("EASYBUILD_")
    ]
    chosen = {*typed, *(name.lower().replace("_", "-") for name in variables), *_TELLING}
    settings = typed | easybuild_options.settings_in(info.configuration)
    carried = CarriedOptions(are_known=bool(info.command_line or info.configuration))
    for name, value in settings.items():
        if name.endswith("from-commit") and name in CHANGES and re.fullmatch(r"[0-9a-f]{7,40}", str(value)):
            carried.commits.append(f"--{name}={value}")
        elif name == "optarch" and value:
            carried.optarch = str(value) if len(str(value)) < 300 and _OPTARCH.fullmatch(str(value)) else None
            carried.left_out += [] if carried.optarch else ["--optarch"]
        elif name == "parallel" and re.fullmatch(r"[1-9][0-9]{0,3}", str(value)):
            fits = int(value) <= machine.cores()
            (carried.arguments if fits else carried.left_out).append(f"--parallel={value}")
        elif name in easybuild_options.shaping():
            _add(carried, name, value, is_5=not (info.version or "5").startswith(("2.", "3.", "4.")))
        elif value and name in chosen and name not in _TAKEN_ELSEWHERE:
            # A licence is for each user to accept.
            is_worth_listing = name.startswith("accept-eula") or not easybuild_options.is_harmless(name)
            carried.left_out += [f"--{name[:60]}"] * is_worth_listing
    return carried


def _add(carried: CarriedOptions, name: str, value: Value, is_5: bool) -> None:
    option = easybuild_options.shaping()[name]
    if not option.value:
        value = bool(value)  # a word after a switch is not its value
    if value in ([is_5] if option.on_in_5 else option.usual):
        return
    if not option.value:
        carried.arguments.append(f"--{name}" if value else f"--disable-{name}")
    elif isinstance(value, str) and value.isascii() and option.value.fullmatch(value):
        carried.arguments.append(f"--{name}={value}")
    else:
        carried.left_out.append(f"--{name}")
