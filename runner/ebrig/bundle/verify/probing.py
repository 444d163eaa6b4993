"""What a run-time image is, as seen from inside it."""

import re
from collections.abc import Sequence
from dataclasses import dataclass

from ebrig.bundle.verify.containers import CheckOutput, Containers
from ebrig.bundle.verify.host import packages_in
from ebrig.bundle.verify.libraries import OsLibraries
from ebrig.core.report import Gpu
from ebrig.easybuild.events import ImageFacts, ModulesTool
from ebrig.reports.diagnosis import cuda


@dataclass(frozen=True)
class Probe:
    facts: ImageFacts
    system: OsLibraries
    gpus: list[Gpu]
    absent: set[str]  # of the paths that were asked about


def probe(containers: Containers, paths: Sequence[str]) -> Probe:
    task = {"link-targets": paths, "gpus": ["yes"] * bool(containers.gpus)}
    with containers.run("probe", "probe", task) as answers:
        name = re.sub("^Red Hat Enterprise.*", "RHEL", answers.text("os-name"))
        locales = answers.text("locales").lower().replace("-", "").split()
        facts = ImageFacts(
            os_name=name or None,
            os_version=answers.version("redhat-release") or answers.text("os-version") or None,
            arch=answers.text("arch"),
            glibc=answers.version("glibc"),
            python="",
            python_path="",
            gcc=None,
            locale="C.UTF-8" if "c.utf8" in locales else "en_US.UTF-8" if "en_us.utf8" in locales else "C",
            modules_tool=_modules_tool(answers),
            packages=packages_in(answers.text("packages")),
        )
        title = f"{name} {facts.os_version or ''}".strip() if name else "the image"
        system = OsLibraries(title, facts.packages, answers.raw("known-libraries"))
        absent = {paths[number] for number in answers.numbers("absent-targets") if number < len(paths)}
        return Probe(facts, system, _gpus(answers), absent)


def _modules_tool(answers: CheckOutput) -> ModulesTool | None:
    path, version = answers.text("modules-tool"), answers.version("modules-version")
    if not path or not version:
        return None
    name, variable = ("Lmod", "LMOD_CMD") if path.endswith("lmod") else ("EnvironmentModules", "MODULES_CMD")
    return ModulesTool(name=name, version=version, variable=variable, path=path)


def _gpus(answers: CheckOutput) -> list[Gpu]:
    if answers.text("amd"):
        return [Gpu(count=1, vendor="AMD", model="unknown")]
    rows = re.findall(r"(?m)^(.+), (.+)$", answers.text("gpus"))
    capabilities = dict(zip(rows, re.findall(r"(?m)^\d+\.\d+$", answers.text("capabilities")), strict=False))
    return cuda.counted("NVIDIA", [(row[0], row[1], capabilities.get(row)) for row in rows])
