"""What a verification has found, and the part of a report that only a verification has."""

from collections import defaultdict
from dataclasses import dataclass, field

from pydantic import BaseModel

from ebrig.bundle.manifest import Module
from ebrig.core.report import FailedCommand, Finding, Report


class Verification(BaseModel):
    bundle: str  # or the prefix of a tree
    cpu: str | None = None  # the one that was emulated
    elf_files: int | None = None  # null with --host, which goes by a bundle's own survey of them
    modules_loaded: list[str] = []
    modules_not_loaded: list[str] = []  # the image's modules tool cannot read them
    modules_not_checked: list[str] = []  # of a tree: their software is outside it, or closed to this user
    commands_passed: list[str] = []
    commands_not_run: list[str] = []
    programs_run: list[str] = []  # on the emulated CPU
    programs_only_read: list[str] = []
    requirements: list[str] = []  # what the site must provide


class VerificationReport(Report):
    verification: Verification


@dataclass(frozen=True)
class Failure:
    step: str  # host, dependencies, libraries, module, sanitycheck or cpu
    finding: Finding
    command: FailedCommand | None = None


@dataclass
class Results:
    details: Verification
    noun: str = "bundle"  # or tree
    failures: dict[str, list[Failure]] = field(default_factory=lambda: defaultdict(list))  # by module
    notes: list[Finding] = field(default_factory=list)  # these fail nothing
    finished: dict[str, float | None] = field(default_factory=dict)  # seconds, by module
    _noted: set[str] = field(default_factory=set)

    def fail(self, module: Module, step: str, finding: Finding, command: FailedCommand | None = None) -> None:
        finding = finding.replace(easyconfig=module.easyconfig)
        self.failures[module.module].append(Failure(step, finding, command))

    def note(self, finding: Finding) -> None:
        self.notes += [finding] * (finding.message not in self._noted)
        self._noted.add(finding.message)

    def require(self, what: str, finding: Finding) -> None:
        if what not in self.details.requirements:
            self.details.requirements.append(what)
            self.note(finding)

    @property
    def faults(self) -> list[Finding]:
        """One that all software shares is named once."""
        findings = (failure.finding for failures in self.failures.values() for failure in failures)
        return list({finding.message: finding for finding in findings}.values())
