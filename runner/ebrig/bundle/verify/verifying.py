"""`ebrig verify`: once the bundle or the tree has been read, it ends with a report."""

import platform
import shlex
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from ebrig.builds.execute.outcome import Outcome
from ebrig.builds.journal import KILLED, Journal
from ebrig.builds.report import make_report
from ebrig.builds.resolve.checks import check_paths
from ebrig.builds.resolve.provenance import Provenance
from ebrig.bundle import warnings
from ebrig.bundle.archive.reader import Bundle, opened
from ebrig.bundle.manifest import Software
from ebrig.bundle.verify import compatibility, coverage, host, qemu
from ebrig.bundle.verify.image_checks import log_name
from ebrig.bundle.verify.results import Results, Verification, VerificationReport
from ebrig.bundle.verify.runtime_image import RuntimeImage, runtime_source, secrets_of
from ebrig.bundle.verify.subject import Subject, Tree
from ebrig.core.errors import EbrigError, UsageError, as_host_error
from ebrig.core.files.publishing import scratch_in_cache
from ebrig.core.host import cpu, machine
from ebrig.core.plan import BuildPlan, PlannedNode
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.core.report import Build, EasyBuildInfo, EngineInfo, Finding, System
from ebrig.core.request import BuildRequest, Options
from ebrig.core.run_directory import RunDirectory
from ebrig.core.secrets import without_secrets
from ebrig.core.settings import cache_directory, load_options
from ebrig.core.settings.layers import BASE_CHOICES
from ebrig.core.text import plain_name, printable
from ebrig.images.recipe import Recipe
from ebrig.images.selection import catalogue, options_with_system
from ebrig.reports import stored

_OF_A_CONTAINER = ("os", "arch", *BASE_CHOICES, "packages", "gpus", "env", "not_secret")


def verify(
    path: Path,
    flags: Mapping[str, Any],
    on_host: bool,
    cpu_name: str | None,
    progress: Progress,
    read_tree: Callable[[Options, Callable[[], None]], Tree] | None = None,
) -> VerificationReport:
    """`path` is a bundle, unless there is a function that reads it as a tree."""
    options = load_options(flags)
    if on_host and (others := [name for name in _OF_A_CONTAINER if name in flags] + ["cpu"] * bool(cpu_name)):
        flag = "--" + others[0].replace("_", "-")
        raise UsageError(
            f"--host checks this machine as it is, and takes no {flag}.", "Leave out one of them."
        )
    watchdog = Watchdog(options.timeout)
    if options.os and not on_host:
        catalogue().get(options.os)  # before a large tree is read
    with (
        watchdog.catching_signals(),
        nullcontext(read_tree(options, watchdog.check))
        if read_tree
        else opened(path, watchdog.check) as read,
    ):
        manifest, tree = read.manifest, read if isinstance(read, Tree) else None
        subject = tree or Subject(manifest)
        if not on_host:
            options = options_with_system({"arch": manifest.needs.arch, **flags})
            check_paths(options.replace(prefix=manifest.needs.prefix, mount=()))
        else:
            options = options.replace(env=())  # nothing is run
        secrets = secrets_of(options)
        source = None if on_host else runtime_source(options)
        emulated = qemu.cpu_named(cpu_name, manifest.needs.arch) if cpu_name else None
        title = plain_name(tree.folder.name) if tree else log_name(manifest.software[-1])
        title = f"verify-{title}-{source.name if source else 'host'}"
        request = without_secrets(BuildRequest(easyconfigs=(), options=options))
        known = Provenance(request, RunDirectory.claim(options.out, title), source)
        words = [str(path), *["--host"] * on_host, *(["--cpu", emulated] if emulated else [])]
        words = ["ebrig", "verify", *words, *(tree.arguments if tree else ()), *_flags_of(request, on_host)]
        details = Verification(bundle=read.name, cpu=emulated)
        verifier = _Verifier(read, known, Results(details, subject.noun), words)
        if tree:
            details.modules_not_checked = tree.not_checked
            verifier.results.notes += tree.findings
        with (journal := Journal(known.directory.path, secrets)).kept():
            journal.add_report(verifier.report(KILLED))
            stopped_by = None
            try:
                if on_host:
                    host.check(subject, verifier.results)
                    verifier.results.notes += coverage.of_the_host(manifest, verifier.results)
                elif compatibility.check_architecture(manifest, str(options.arch), verifier.results):
                    verifier.check_in_containers(options, progress, watchdog)
            except UsageError:
                known.directory.release()
                raise
            except Exception as error:
                stopped_by = error if isinstance(error, EbrigError) else as_host_error(error)
            report = secrets.mask_model(verifier.report(stopped_by))
            stored.conclude(report, known.directory)
    return report


@dataclass
class _Verifier:
    subject: Bundle | Tree
    known: Provenance
    results: Results
    command: list[str]

    def check_in_containers(self, options: Options, progress: Progress, watchdog: Watchdog) -> None:
        known, source, results = self.known, self.known.source, self.results
        assert source
        emulator = qemu.emulator_of(results.details.cpu, source.arch) if results.details.cpu else None
        runtime = RuntimeImage(source, options, known.directory.log, progress, watchdog)
        known.engine = EngineInfo(name=runtime.engine.name, version=runtime.engine.version)
        with scratch_in_cache(cache_directory(options)) as scratch:
            known.image = runtime.image_for(self.subject)
            checks = runtime.set_up(self.subject, known.image, scratch, results)
            known.facts, known.gpus = checks.probe.facts, checks.probe.gpus
            if not compatibility.check_architecture(self.subject.manifest, known.facts.arch, results):
                return
            try:
                checks.run(emulator)
            finally:
                results.notes += coverage.of_an_image(checks.subject, checks.probe, results)
        if not isinstance(source, Recipe):
            message = "The image was used as it is: it may have libraries that the site's nodes lack."
            results.note(Finding(kind="image", message=message))

    def report(self, stopped_by: EbrigError | None) -> VerificationReport:
        manifest, known, results = self.subject.manifest, self.known, self.results
        named = {"easyconfig", "requested", "module"}
        nodes = [
            PlannedNode(id=each.module, path="", **each.model_dump(include=named))
            for each in manifest.software
        ]
        outcomes = {
            each.module: Outcome(build) for each in manifest.software if (build := self._result_of(each))
        }
        report = make_report(known, BuildPlan(nodes=nodes), outcomes, stopped_by)
        if report.status == "success" and results.details.modules_not_checked:
            report.status = "partial"
        # What cut the run short stays first.
        cause = 1 if stopped_by else 0
        report.findings[cause:cause] = [*results.faults, *warnings.on_contents(manifest), *results.notes]
        report.easybuild = EasyBuildInfo(version=manifest.origin.easybuild, optarch=manifest.needs.cpu.flags)
        report.system = report.system.replace(python=None) if known.source else _this_host()
        if emulated := known.facts and results.details.cpu:
            report.system = report.system.replace(
                microarch=emulated, cpu_model=f"QEMU {emulated}", emulated=True
            )
        elif known.facts and not report.system.emulated:
            report.system.cpu_model = cpu.model()
        if report.image and isinstance(known.source, Recipe):
            report.image.os = known.source.system.id
        assert report.run
        report.run.command = shlex.join(self.command)
        document = {**report.model_dump(), "verification": results.details.model_dump()}
        return VerificationReport.model_validate(_printable_all(document))

    def _result_of(self, software: Software) -> Build | None:
        failure = next(iter(self.results.failures[software.module]), None)
        if not failure and software.module not in self.results.finished:
            return None
        return Build(
            **software.model_dump(include={"easyconfig", "requested", "module", "sha256", "sanity_commands"}),
            status="failed" if failure else "built",
            failed_step=failure.step if failure else None,
            failed_command=failure.command if failure else None,
            seconds=self.results.finished.get(software.module),
            log=self.known.directory.log_entry(log_name(software)),
        )


def _flags_of(request: BuildRequest, on_host: bool) -> list[str]:
    names = [] if on_host else [*_OF_A_CONTAINER, "engine", "mirror", "ca_certificate", "network"]
    names += ["stack", "stack_module_path"]
    options = Options.model_construct(**{name: getattr(request.options, name) for name in names})
    words = BuildRequest.model_construct(easyconfigs=(), options=options).to_arguments()[2:]
    at = words.index("--easybuild")
    return words[:at] + words[at + 2 :]


def _this_host() -> System:
    release = machine.os_release()
    return System(
        os_name=release.get("NAME"),
        os_version=release.get("VERSION_ID"),
        arch=machine.architecture(),
        cpu_model=cpu.model(),
        microarch=cpu.microarchitecture(),
        glibc=platform.libc_ver()[1] or None,
        emulated=False,
        hostname=platform.node(),
        kernel=platform.release(),
    )


def _printable_all(value: Any) -> Any:
    """The names of files may be any bytes, and a report is UTF-8."""
    if isinstance(value, dict):
        return {key: _printable_all(item) for key, item in value.items()}
    if isinstance(value, list):
        return list(map(_printable_all, value))
    return printable(value) if isinstance(value, str) else value
