"""Saying how far a verification went, so that a pass claims no more than was seen."""

from collections.abc import Iterator, Sequence

from ebrig.bundle.manifest import Manifest
from ebrig.bundle.modulefiles import HOW_TO_GET_TCL
from ebrig.bundle.verify import recorded_environment
from ebrig.bundle.verify.probing import Probe
from ebrig.bundle.verify.results import Results
from ebrig.bundle.verify.subject import Mountable
from ebrig.core.host import cpu
from ebrig.core.report import Finding, Gpu
from ebrig.core.text import at_most, counted, printable
from ebrig.reports.diagnosis import cuda

_MOST_NAMED = 30


def of_the_host(manifest: Manifest, results: Results) -> Iterator[Finding]:
    results.details.commands_not_run = [text for each in manifest.software for text in each.sanity_commands]
    what = "hashes, the libraries" if results.noun == "bundle" else "libraries"
    message = f"The {what} and the CPU were checked on this host. Nothing of the {results.noun} was run."
    yield Finding(kind="verified", message=message)


def of_an_image(subject: Mountable, probe: Probe, results: Results) -> Iterator[Finding]:
    details = results.details
    details.elf_files = len(subject.elves)
    details.programs_run = sorted(set(map(printable, details.programs_run)))
    if dangling := [f"{path} -> {end}" for path, end in subject.outside_links.items() if end in probe.absent]:
        message = f"Links in the {results.noun} lead to files that {probe.system.title} lacks."
        yield Finding(kind="dangling-link", message=message, evidence=at_most(_MOST_NAMED, dangling))
    if subject.foreign:
        message = "These ELF files are for another architecture, and were not checked."
        yield Finding(kind="architecture", message=message, evidence=at_most(_MOST_NAMED, subject.foreign))
    if details.commands_not_run:
        needs = "the build's files, the internet, a requirement or a module that was not loaded"
        message = f"These sanity commands were not run: they need {needs}."
        yield Finding(
            kind="not-run", message=message, evidence=at_most(_MOST_NAMED, details.commands_not_run)
        )
    yield from on_modules_not_loaded(subject, probe, results)
    yield from _on_gpus(subject.manifest, probe.gpus)
    if details.cpu:
        details.programs_only_read = sorted(set(map(printable, subject.programs)) - set(details.programs_run))
        yield from _on_the_cpu(subject, details.cpu, details.programs_run, details.programs_only_read)
    counts = (
        f"ELF files read: {details.elf_files}; modules loaded: {len(details.modules_loaded)}; "
        f"sanity commands passed: {len(details.commands_passed)}."
    )
    yield Finding(kind="verified", message=f"Checked on {probe.system.title}. {counts}")


def on_modules_not_loaded(subject: Mountable, probe: Probe, results: Results) -> Iterator[Finding]:
    names = set(results.details.modules_not_loaded)
    lines = [
        f"{each.module}: checked in the environment that its module gave when it was built"
        if recorded_environment.of(subject, each)
        else f"{each.module}: its build recorded no environment, so only its libraries were checked"
        for each in subject.manifest.software
        if each.module in names
    ]
    if lines:
        yield Finding(
            kind="module-syntax",
            message=f"Loading was not checked: the modules are in Lua, and {probe.system.title} has no Lmod.",
            evidence=at_most(_MOST_NAMED, lines),
            advice=HOW_TO_GET_TCL,
        )


def _on_the_cpu(subject: Mountable, name: str, ran: Sequence[str], read: Sequence[str]) -> Iterator[Finding]:
    built_for = {each.target for each in map(subject.cpu_of, subject.manifest.software) if each}
    known = cpu.targets(subject.manifest.needs.arch)
    if newer := [target for target in known if target in built_for and cpu.lacks_for(target, name)]:
        yield Finding(
            kind="cpu-flags",
            message=f"It was built for {', '.join(newer)}, so code that did not run may fail on {name}.",
            advice=f"To be sure, build with --optarch {name}.",
        )
    yield Finding(
        kind="emulated",
        message=f"{counted(len(ran), 'program')} ran on {name} under qemu, "
        f"and {counted(len(read), 'was', 'were')} only read.",
        evidence=[
            *at_most(_MOST_NAMED, [f"ran: {path}" for path in ran]),
            *at_most(_MOST_NAMED, [f"only read: {path}" for path in read]),
        ],
        advice="Only the library code that these programs called was tested.",
    )


def _on_gpus(manifest: Manifest, gpus: Sequence[Gpu]) -> Iterator[Finding]:
    names = (each.load_as.partition("/") for each in [*manifest.left_out, *manifest.software])
    toolkits = [version for name, _, version in names if name in ("CUDA", "CUDAcore")]
    if gpus and toolkits:
        yield from cuda.misfits(
            toolkits[-1].lstrip(".").partition("-")[0], gpus, manifest.needs.cuda_capabilities
        )
