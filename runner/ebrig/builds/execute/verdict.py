"""From what the agent recorded to a status and its reasons. No exit code alone is taken as success."""

import itertools
import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from ebrig.builds.execute.outcome import Outcome
from ebrig.core.container import ContainerExit
from ebrig.core.errors import EbrigError, HostError, TimedOut
from ebrig.core.masking import Secrets
from ebrig.core.plan import PlannedNode
from ebrig.core.report import Finding
from ebrig.easybuild.events import AgentEvents, Failure
from ebrig.reports.diagnosis import blocks_of, diagnose

_STEPS_WITHOUT_TESTS = ("fetch", "source", "extract", "patch", "configure", "build", "install")


@dataclass(frozen=True)
class Evidence:
    node: PlannedNode
    record: AgentEvents
    ending: ContainerExit | EbrigError  # an error, if the run itself was cut short
    has_module: bool
    failed_output: Path
    secrets: Secrets
    log: Path
    last_lines: list[str]
    dependencies: Sequence[PlannedNode]
    disk_is_full: bool


def judge(evidence: Evidence) -> Outcome:
    node, record, ending = evidence.node, evidence.record, evidence.ending
    installed = record.installed
    if isinstance(ending, EbrigError) and not record.ended:
        return cut_short(node, record, evidence.last_lines, ending)
    if not record.ended and not record.garbled:
        return _killed(evidence)
    if record.ended_well and not installed:
        return _failed(
            evidence, "nothing-built", "EasyBuild built nothing", "Leave out options such as --dry-run."
        )
    if not (record.ended_well and installed and installed.success):
        said = record.garbled or (installed and installed.error) or (record.ended and record.ended.error)
        # Once the steps are over, as when a hook fails, there is only the log to go by.
        failure = record.failure or Failure(error=said or "\n".join(evidence.last_lines))
        return _diagnosed(evidence, failure)
    tolerated = _tolerated_tests(evidence)
    if record.stopped_after:
        reason = f"stopped after the {record.stopped_after} step"
        return Outcome.of(
            node, "stopped", tolerated.findings, failed_tests=tolerated.build.failed_tests, reason=reason
        )
    if not evidence.has_module:
        summary = f"EasyBuild reported success, but did not write the module {node.module}"
        return _failed(
            evidence, "nothing-built", summary, "Check whether a hook or the easyblock renames it."
        )
    return tolerated


def _diagnosed(evidence: Evidence, failure: Failure) -> Outcome:
    # EasyBuild 4 repeats the command's output in its message.
    message = failure.error.partition(" and output:\n")[0] if failure.command else failure.error
    crashed = message.startswith("Traceback") and "[Errno " not in message.splitlines()[-1]

    def output() -> Iterator[bytes]:
        blocks = blocks_of(evidence.failed_output) if failure.command else []
        # Before any line is cut short: half of a secret cannot be masked.
        return evidence.secrets.mask_stream(itertools.chain(blocks, [f"\n{message}".encode()]))

    kind = "easyblock-crash" if crashed else None
    diagnosis = diagnose(output(), failure.step or "", kind)
    if diagnosis.findings[0].kind == "disk-full" and not evidence.disk_is_full:
        # Tests fill disks on purpose. Elsewhere the message is believed: a quota shows nowhere else.
        command = failure.command.text if failure.command else ""
        names_the_device = "/dev/full" in command or any(b"/dev/full" in block for block in output())
        if failure.step not in _STEPS_WITHOUT_TESTS or names_the_device:
            diagnosis = diagnose(output(), failure.step or "", kind, ["disk-full"])
    cause = diagnosis.findings[0]
    summary = cause.message
    if cause.kind == "permission":
        seen = "\n".join([*cause.evidence, failure.command.text if failure.command else ""])
        if written := _dependency_named_in(seen, evidence.dependencies):
            summary = f"it tried to write into its dependency {written.module}, which is read-only"
    cause = cause.replace(message=summary)
    return _failure(
        evidence.node,
        failure,
        cause,
        failed_tests=diagnosis.failed_tests,
        failed_checks=diagnosis.failed_checks,
    )


def _dependency_named_in(text: str, dependencies: Sequence[PlannedNode]) -> PlannedNode | None:
    # The longest first: binutils/2.40 is the start of binutils/2.40-GCCcore-12.3.0.
    longest_first = sorted(dependencies, key=lambda node: -len(str(node.install_dir)))
    return next((node for node in longest_first if f"/{node.install_dir}" in text), None)


def _tolerated_tests(evidence: Evidence) -> Outcome:
    if not (failure := evidence.record.ignored_tests):
        # Some easyblocks, as PyTorch's, allow a number of failures by themselves.
        ran_tests = any(step.name in ("test", "extensions") for step in evidence.record.steps)
        tests = diagnose(blocks_of(evidence.log)).failed_tests if ran_tests else []
        message = f"{evidence.node.easyconfig} passed, but its log shows {len(tests)} failed tests."
        advice = "Its easyconfig or easyblock tolerates them."
        finding = Finding(kind="tolerated-tests", message=message, evidence=tests[:15], advice=advice)
    else:
        failed = _diagnosed(evidence, failure)
        message = f"The tests of {evidence.node.easyconfig} failed, and --ignore-test-failure was given."
        advice, tests = "This run does not show that the software works.", failed.build.failed_tests
        finding = failed.findings[0].replace(kind="test-failures", message=message, advice=advice)
    findings = [finding.replace(easyconfig=evidence.node.easyconfig)] if failure or tests else []
    return Outcome.of(evidence.node, "built", findings, failed_tests=tests)


def cut_short(node: PlannedNode, record: AgentEvents, last_lines: list[str], error: EbrigError) -> Outcome:
    if isinstance(error, TimedOut):
        summary = error.message[0].lower() + error.message[1:-1]
        cause = Finding(kind="timeout", message=summary, evidence=last_lines[-5:], advice=error.remedy)
        return _failure(node, record.where_it_stands(summary), cause)
    step = record.current_step
    why = "the host failed" if isinstance(error, HostError) else "interrupted"
    return Outcome.of(node, "interrupted", reason=f"{why} during the {step} step" if step else why)


def _killed(evidence: Evidence) -> Outcome:
    assert isinstance(evidence.ending, ContainerExit)
    if evidence.ending.out_of_memory:
        cause = diagnose([], kind="out-of-memory").findings[0]
        return _failed(evidence, cause.kind, cause.message, cause.advice)
    if evidence.ending.code == 128 + signal.SIGKILL:
        advice = "The usual cause is lack of memory; the kernel's log would say so."
        return _failed(evidence, "killed", "EasyBuild was killed", advice)
    error = "\n".join(
        [*evidence.last_lines, f"EasyBuild ended abruptly with exit code {evidence.ending.code}."]
    )
    return _diagnosed(evidence, evidence.record.where_it_stands(error).replace(command=None))


def _failed(evidence: Evidence, kind: str, summary: str, advice: str) -> Outcome:
    cause = Finding(kind=kind, message=summary, evidence=evidence.last_lines[-5:], advice=advice)
    return _failure(evidence.node, evidence.record.where_it_stands(summary), cause)


def _failure(node: PlannedNode, failure: Failure, cause: Finding, **failed: list[str]) -> Outcome:
    where = f" in the {failure.step} step" if failure.step else ""
    where += f", at the extension {failure.extension}" if failure.extension else ""
    message = f"{node.easyconfig} failed{where}: {cause.message}."
    finding = cause.replace(message=message, easyconfig=node.easyconfig)
    place = {
        "failed_step": failure.step,
        "failed_command": failure.command,
        "failed_extension": failure.extension,
    }
    return Outcome.of(node, "failed", [finding], **place, **failed)
