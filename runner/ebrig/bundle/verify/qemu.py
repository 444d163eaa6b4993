"""Running a bundle's programs on another CPU."""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from ebrig.bundle import elf
from ebrig.bundle.manifest import as_bytes
from ebrig.core import templating
from ebrig.core.errors import HostError, UsageError, unknown
from ebrig.core.host import cpu, machine
from ebrig.core.process import capture
from ebrig.easybuild import layout

IN_CONTAINER = "/ebrig/qemu"
# archspec's names, and qemu's.
_MODELS = {
    "x86_64": {
        "x86_64": "qemu64,-pni,-cx16,-lahf-lm",
        "x86_64_v2": "Nehalem",
        "x86_64_v3": "Haswell",
        "x86_64_v4": "Skylake-Server",
        "nocona": "qemu64",
        "core2": "Conroe",
        "nehalem": "Nehalem",
        "westmere": "Westmere",
        "sandybridge": "SandyBridge",
        "ivybridge": "IvyBridge",
        "haswell": "Haswell",
        "broadwell": "Broadwell",
        "skylake": "Skylake-Client",
        "mic_knl": "KnightsMill",
        "skylake_avx512": "Skylake-Server",
        "cascadelake": "Cascadelake-Server",
        "icelake": "Icelake-Server",
        "sapphirerapids": "Icelake-Server",
        "k10": "Opteron_G3",
        "bulldozer": "Opteron_G4",
        "piledriver": "Opteron_G5",
        "zen": "EPYC",
        "zen2": "EPYC-Rome",
        "zen3": "EPYC-Milan",
        "zen4": "EPYC-Milan",
        "zen5": "EPYC-Milan",
    },
    "aarch64": {
        "aarch64": "cortex-a53",
        "cortex_a72": "cortex-a72",
        "neoverse_n1": "neoverse-n1",
        "neoverse_n2": "neoverse-n2",
        "neoverse_v1": "neoverse-v1",
        "a64fx": "a64fx",
    },
    "ppc64le": {"ppc64le": "power8", "power8le": "power8", "power9le": "power9", "power10le": "power10"},
}
_NEVER_EMULATED = re.compile(r"avx512|amx|avx_vnni|fma4|xop|tbm")
_SOMETIMES_EMULATED = ("avx", "avx2", "fma", "f16c", "sha_ni", "vaes", "vpclmulqdq", "gfni")


@dataclass(frozen=True)
class Emulator:
    cpu: str
    program: Path
    model: str
    lacks: Sequence[str]  # the real CPU has these, so an illegal instruction proves nothing

    def write_wrapper(self, path: Path, number: int, program: str) -> None:
        """`program` is where the container has the real one, and `number` stands for it in the results."""
        script = templating.render(
            "bundle/emulated.sh.j2",
            number=number,
            results=layout.WORK,
            qemu=IN_CONTAINER,
            model=self.model,
            program=program,
        )
        path.write_bytes(as_bytes(script))
        path.chmod(0o755)


def cpu_named(typed: str, arch: str) -> str:
    name = typed.strip().lower().replace("-", "_")
    name = name if name in cpu.targets() else cpu.target_of(f"-march={typed}", arch) or name
    name += "le" * (f"{name}le" in _MODELS[arch])
    if name in cpu.targets() and name not in cpu.targets(arch):
        raise UsageError(f"--cpu {typed} is not a CPU of {arch}, which the software is for.")
    if name in cpu.targets(arch) and name not in _MODELS[arch]:
        raise UsageError(f"qemu has no model of {name}.", f"Choose from: {', '.join(_MODELS[arch])}.")
    if name not in _MODELS[arch]:
        raise unknown("CPU", typed, _MODELS[arch])
    return name


def emulator_of(name: str, arch: str) -> Emulator:
    found = (shutil.which(f"qemu-{arch}{suffix}") for suffix in ("-static", ""))
    program = next((Path(path).resolve() for path in found if path and _is_static(path)), None)
    if not program:
        remedy = "Run: sudo apt-get install qemu-user-static (or dnf install)"
        raise HostError(f"--cpu needs a statically linked qemu-{arch}.", remedy, kind="emulation")
    model = _MODELS[arch][name]
    if model.partition(",")[0] not in capture([str(program), "-cpu", "help"]).stdout.split():
        raise HostError(f"This qemu has no model of {name}.", "Install a newer one.", kind="emulation")
    if arch != "x86_64":
        return Emulator(name, program, model, [])
    # It names what it leaves out as it starts a program, which it can do here only for this host's own.
    said = (
        capture([str(program), "-cpu", model, "/bin/true"]).stderr if arch == machine.architecture() else ""
    )
    dropped = {feature.replace("-", "_") for feature in re.findall(r"CPUID\S*\.(\S+) \[", said)}
    features = cpu.lacks_for(name, "x86_64")
    lacks = [f for f in features if _NEVER_EMULATED.match(f) or (f in dropped and f in _SOMETIMES_EMULATED)]
    return Emulator(name, program, f"{model},check=off", lacks)


def _is_static(path: str) -> bool:
    return bool((facts := elf.of_file(Path(path))) and not facts.interpreter)
