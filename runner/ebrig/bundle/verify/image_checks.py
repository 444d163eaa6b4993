"""Trying a bundle or a tree in an image: its libraries, its modules, its sanity commands, and another CPU."""

import re
import shlex
import time
from collections.abc import Sequence
from dataclasses import dataclass, field

from ebrig.bundle import modulefiles
from ebrig.bundle.manifest import LibraryUse, Module, Software, lies_in
from ebrig.bundle.verify import compatibility, libraries, qemu, recorded_environment
from ebrig.bundle.verify.containers import CheckOutput, Containers
from ebrig.bundle.verify.libraries import Library
from ebrig.bundle.verify.probing import Probe
from ebrig.bundle.verify.results import Results
from ebrig.bundle.verify.subject import Mountable
from ebrig.core.container import Mount
from ebrig.core.errors import HostError, ImageError
from ebrig.core.report import FailedCommand, Finding
from ebrig.core.text import plain_name, printable

_ILLEGAL_INSTRUCTION, _NOT_FOUND = 132, 127
_GIVE_A_STACK = "Name the installation that has it with --stack."
# How a compiler says that the OS has no assembler, linker, start-up files or headers.
_CANNOT_COMPILE = re.compile(
    r"cannot (execute|find) .(as|ld).(:|$)|error trying to exec .as.:|cannot (find|open) S?crt[1i]\.o"
    r"|fatal error: .?(features|stdint|stdio|stdlib|wchar)\.h.?(: No such file| file not found)"
)


@dataclass(frozen=True)
class _CommandResult:
    command: str
    code: int | None
    output: list[str]
    programs: list[str] = field(default_factory=list)  # that ran under qemu
    illegal: list[str] = field(default_factory=list)  # those of them that it killed


def log_name(software: Module) -> str:
    return plain_name(software.module.replace("/", "-"))


class ImageChecks:
    def __init__(self, subject: Mountable, containers: Containers, probe: Probe, results: Results) -> None:
        self.subject, self._manifest = subject, subject.manifest
        self._containers, self.probe, self._results = containers, probe, results
        self._programs = subject.programs

    def run(self, emulator: qemu.Emulator | None) -> None:
        libraries.list_os_packages(self._manifest, self.probe.system, self._results)
        native: list[tuple[Software, list[_CommandResult]]] = []
        for software in self._manifest.software:
            started = time.monotonic()
            self._containers.progress.phase(f"Checking {software.module}")
            ran = self._check(software)
            if ran is not None and emulator:
                native.append((software, ran))
                continue
            self._judge_commands(software, ran or [], None)
            if self.probe.facts.modules_tool or self._results.failures[software.module]:
                self._results.finished[software.module] = round(time.monotonic() - started, 3)
        if emulator and native:
            self._emulate(emulator, native)
        if not self.probe.facts.modules_tool:
            advice = "Install Lmod or Environment Modules in it, or have it set LMOD_CMD or MODULES_CMD."
            finding = Finding(kind="image", message="The image has no modules tool, so nothing was run.")
            if not self._results.faults:
                raise ImageError(finding.message, advice)
            self._results.note(finding)

    def environment(self) -> dict[str, str]:
        """What loading the requested modules sets."""
        requested = [each for each in self._manifest.software if each.requested]
        advice = "Export an image from a run of each."
        fault = Finding(
            kind="module", message="The requested modules cannot all be loaded at once.", advice=advice
        )
        if unknown := [each.module for each in requested if self._entering([each]) is None]:
            message = f"The image cannot load {unknown[0]}, and its build did not record what it sets."
            advice = f"Choose an --os that has Lmod. {modulefiles.HOW_TO_GET_TCL}"
            fault = Finding(kind="module-syntax", message=message, advice=advice)
        if not (task := self._entering(requested)):
            self._results.fail(requested[-1], "module", fault)
            return {}
        with self._containers.run("check", "environment", task) as answers:
            before, after = answers.variables("environment-before"), answers.variables("environment-after")
            loaded = after.get("LOADEDMODULES", "").split(":")
            real = [
                each for each in requested if "loads" in task and modulefiles.is_packed(self._manifest, each)
            ]
            if not after or any(each.load_as not in loaded for each in real):
                fault = fault.replace(evidence=answers.last_lines("load.output"))
                self._results.fail(requested[-1], "module", fault)
        changed = {name: text for name, text in after.items() if before.get(name) != text}
        return {name: text for name, text in changed.items() if name not in ("_", "SHLVL", "PWD", "OLDPWD")}

    def _check(self, software: Software) -> list[_CommandResult] | None:
        """Its sanity commands as they ran on this CPU; None if they could not be run."""
        results, system, manifest = self._results, self.probe.system, self._manifest
        compatibility.check_has_software(self.subject, software, False, results)
        absent = compatibility.check_left_out(
            manifest, software, lambda each: each.module in self.subject.provided, _GIVE_A_STACK, results
        )
        uses = compatibility.not_from(absent, self.subject.uses_of(software))
        searches = list(dict.fromkeys((use.library, *use.places) for use in uses))
        versioned = {(use.library, *use.places) for use in uses if use.versions}
        can_run = bool(self.probe.facts.modules_tool) and not absent
        task = self._running(software, software.sanity_commands) if can_run else {}
        task["libraries"] = [library for library, *_ in searches]
        for number, search in enumerate(searches):
            task[f"{number}.before"] = search[1:]
            task[f"{number}.after"] = system.own_paths(search[0], manifest.needs.arch)
            task |= {f"{number}.wanted": []} if search in versioned else {}

        with self._containers.run("check", log_name(software), task) as answers:
            found = {
                search: Library(path, answers.symbol_versions(f"{number}.library"))
                for number, search in enumerate(searches)
                if (path := answers.text(f"{number}.found"))
            }

            def find(use: LibraryUse) -> Library | None:
                return found.get((use.library, *use.places))

            libraries.judge(manifest, software, uses, find, system, results)
            results.details.commands_not_run += software.sanity_commands_left_out
            if answers.text("loaded"):
                results.details.modules_loaded.append(software.module)
            elif can_run and "loads" not in task:
                results.details.modules_not_loaded.append(software.module)
            if answers.text("loaded") or "variables" in task:
                return self._ran(software.sanity_commands, answers)
            if "loads" in task:
                message = f"The module {software.module} does not load on {system.title}."
                finding = Finding(kind="module", message=message, evidence=answers.last_lines("load.output"))
                if any("depends-on" in line for line in finding.evidence):  # unknown before Modules 5.1
                    finding = finding.replace(advice=modulefiles.HOW_TO_GET_TCL)
                results.fail(software, "module", finding)
            results.details.commands_not_run += software.sanity_commands
            return None

    def _emulate(
        self, emulator: qemu.Emulator, native: Sequence[tuple[Software, list[_CommandResult]]]
    ) -> None:
        mounts = [*self._containers.mounts, Mount(emulator.program, qemu.IN_CONTAINER)]
        undecided = []
        for software, on_this_cpu in native:
            started = time.monotonic()
            self._containers.progress.phase(f"Running {software.module} on {emulator.cpu}")
            wrappers = self.subject.emulating(software, emulator, self._containers.scratch)
            self._containers.mounts = [*mounts, *wrappers]
            emulated = self._run_emulated(software, software.sanity_commands)
            # One that starts no program may only look at one, and would see the wrapper.
            ran = [new if new.programs else old for new, old in zip(emulated, on_this_cpu, strict=True)]
            tried = self._try_programs(software, [name for each in ran for name in each.programs])
            self._results.details.programs_run += [name for each in ran + tried for name in each.programs]
            ran += [each for each in tried if each.illegal]
            unsure = [each for each in ran if each.illegal and emulator.lacks]
            self._judge_commands(software, [each for each in ran if each not in unsure], emulator.cpu)
            undecided += [each.illegal[0] for each in unsure]
            if not unsure or self._results.failures[software.module]:
                self._results.finished[software.module] = round(time.monotonic() - started, 3)
        if undecided and not self._results.faults:
            raise HostError(
                f"{undecided[0]} uses an instruction that qemu cannot run, but that {emulator.cpu} may have.",
                "Use ebrig verify on a node with that CPU, without --cpu.",
                [f"qemu leaves out: {', '.join(emulator.lacks)}"],
                kind="emulation",
            )

    def _try_programs(self, software: Software, have_run: Sequence[str]) -> list[_CommandResult]:
        """Only if its sanity commands ran none: the others may be variants that are meant for other CPUs."""
        place = self._manifest.place_of(software)
        if any(lies_in(name, [place]) for name in have_run):
            return []
        folders = (place, f"{place}/bin", f"{place}/sbin")
        own = [name for name in self._programs if name.rpartition("/")[0] in folders]
        paths = [f"{self._manifest.needs.prefix}/{name}" for name in own]
        calls = [shlex.join(["timeout", "-k1", "10", path, "--version"]) for path in paths]
        return self._run_emulated(software, [f"{call} >/dev/null" for call in calls])

    def _run_emulated(self, software: Software, commands: Sequence[str]) -> list[_CommandResult]:
        if not commands:
            return []
        with self._containers.run("check", log_name(software), self._running(software, commands)) as answers:
            return self._ran(commands, answers)

    def _entering(self, wanted: Sequence[Software]) -> dict[str, Sequence[str]] | None:
        """The task that gives their environment. None if they can be neither loaded nor stood in for."""
        tool = self.probe.facts.modules_tool
        assert tool
        if tool.name != "Lmod" and any(modulefiles.needs_lmod(self._manifest, each) for each in wanted):
            recorded = [found for each in wanted if (found := recorded_environment.of(self.subject, each))]
            variables = recorded_environment.merged(recorded) if len(recorded) == len(wanted) else None
            return recorded_environment.as_task(variables) if variables else None
        closure = [each for software in wanted for each in self._manifest.closure(software)]
        # In a hierarchy, a module does not load the toolchain that it lies under.
        is_hierarchy = any(each.load_as != each.module for each in wanted)
        return {
            "modules-tool": [tool.path],
            "module-paths": list(dict.fromkeys(each.module_path for each in closure)),
            "loads": list(dict.fromkeys(each.load_as for each in (closure if is_hierarchy else wanted))),
        }

    def _running(self, software: Software, commands: Sequence[str]) -> dict[str, Sequence[str]]:
        runs_in_installation = (self.subject.easybuild_of(software) or "").startswith("4.")
        beside = [software.installation] if runs_in_installation and software.installation else []
        entering = self._entering([software])
        return entering | {"commands": commands, "beside": beside} if entering else {}

    def _ran(self, commands: Sequence[str], answers: CheckOutput) -> list[_CommandResult]:
        def programs(name: str) -> list[str]:
            return [
                self._programs[number] for number in answers.numbers(name) if number < len(self._programs)
            ]

        return [
            _CommandResult(
                printable(command),
                next(iter(answers.numbers(f"{number}.code")), None),
                answers.last_lines(f"{number}.output"),
                programs(f"{number}.ran"),
                programs(f"{number}.illegal"),
            )
            for number, command in enumerate(commands)
        ]

    def _judge_commands(
        self, software: Software, commands: Sequence[_CommandResult], cpu: str | None
    ) -> None:
        results = self._results
        for ran in commands:
            failed = FailedCommand(text=ran.command, exit_code=ran.code)
            if ran.illegal:  # whatever the command made of it
                finding = Finding(
                    kind="illegal-instruction",
                    message=f"{ran.illegal[0]} runs an instruction that {cpu} lacks.",
                    evidence=ran.output,
                    advice=f"Build with --optarch {cpu}, and check that it sets no CPU flags of its own.",
                )
                results.fail(software, "cpu", finding, failed)
            elif ran.code == 0:
                results.details.commands_passed.append(ran.command)
            elif self._lacks_a_requirement(ran):
                results.details.commands_not_run.append(ran.command)
            elif any(map(_CANNOT_COMPILE.search, ran.output)):
                results.details.commands_not_run.append(ran.command)
                self._require_development_files(software)
            else:
                results.fail(software, "sanitycheck", self._failed(software, ran, cpu), failed)

    def _require_development_files(self, software: Software) -> None:
        """A sanity command that compiles, as GCCcore's do, is no evidence against what only runs."""
        message = f"{software.module} can compile only with binutils and the C library's development files."
        advice = "Only nodes that compile need them. To check that too, add their packages with --packages."
        self._results.require(
            "C development files", Finding(kind="requirement", message=message, advice=advice)
        )

    def _lacks_a_requirement(self, ran: _CommandResult) -> bool:
        """With --gpus, the driver should be there."""
        required = self._results.details.requirements
        excused = [
            name for name in required if not (self._containers.gpus and libraries.is_of_the_driver(name))
        ]
        return any(f"{name}: cannot open shared object" in line for name in excused for line in ran.output)

    def _failed(self, software: Software, ran: _CommandResult, cpu: str | None) -> Finding:
        where = f"an emulated {cpu}" if ran.programs else self.probe.system.title
        is_absent = ran.code == _NOT_FOUND and any(line.endswith("not found") for line in ran.output)
        return Finding(
            kind="illegal-instruction" if ran.code == _ILLEGAL_INSTRUCTION else "sanity-check",
            message=f"A sanity command of {software.module} fails on {where}: {ran.command[:200]}",
            evidence=ran.output,
            advice="If the nodes have that program, add its package with --packages." if is_absent else "",
        )
