"""Step 5: from the outcomes to the report."""

import platform
import shlex
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime

from ebrig.builds.execute.outcome import CHANGED_INPUT, Outcome
from ebrig.builds.resolve.provenance import Provenance
from ebrig.core.container import DerivedImage
from ebrig.core.errors import EbrigError, HostError, Interrupted, UsageError
from ebrig.core.host import cpu, machine
from ebrig.core.plan import Graph, KeyedNode, PlannedNode
from ebrig.core.report import (
    Build,
    EasyBuildInfo,
    Finding,
    ImageInfo,
    RemoteCacheUse,
    Report,
    RunInfo,
    Status,
    System,
)
from ebrig.core.resources import VERSION
from ebrig.core.secrets import is_secret
from ebrig.core.text import at_most
from ebrig.easybuild import arguments
from ebrig.easybuild.events import Configuration
from ebrig.images import inventory
from ebrig.images.recipe import Recipe
from ebrig.images.source import ReadyImage


def make_report(
    known: Provenance,
    plan: Graph[PlannedNode] | None,
    by_id: Mapping[str, Outcome],
    stopped_by: EbrigError | None,
) -> Report:
    nodes = (
        plan.nodes
        if plan
        else [PlannedNode(id=name, path=name, easyconfig=name, requested=True) for name in known.names]
    )
    return conclude(outline(known, nodes), nodes, by_id, stopped_by, known.request.options.not_secret)


def outline(known: Provenance, nodes: Sequence[PlannedNode]) -> Report:
    """All that a report says of where and how a run takes place, with no builds yet."""
    derived = [node.derived_image for node in nodes if isinstance(node, KeyedNode) and node.derived_image]
    report = Report(
        status="error",
        succeeded=0,
        total=0,
        system=_system(known),
        engine=known.engine,
        easybuild=_easybuild(known),
        findings=[*known.warnings, *_caveats(known)],
        changes=list(known.changes),
        image=_image(known, derived),
        remote_cache=_remote_cache(known),
        run=_run(known),
    )
    return _with_configuration(report, known.planned_with, known.request.options.not_secret)


def conclude(
    report: Report,
    nodes: Sequence[PlannedNode],
    by_id: Mapping[str, Outcome],
    stopped_by: EbrigError | None,
    not_secret: Collection[str] = (),
) -> Report:
    """Adds the builds and the verdict to an outline, which may come from another host."""
    outcomes = [
        by_id.get(node.id) or Outcome.of(node, "skipped", reason="the run ended first") for node in nodes
    ]
    builds = [outcome.build for outcome in outcomes]
    reductions = list(dict.fromkeys(option for outcome in outcomes for option in outcome.reductions))
    status = _status(outcomes, reductions, stopped_by)
    # The build that a reader most wants to know the settings of.
    if (telling := min(reversed(outcomes), key=_interest, default=None)) and telling.build.command_line:
        report = _with_configuration(report, telling.configured, not_secret)
        report = report.replace(easybuild=report.easybuild.replace(command_line=telling.build.command_line))
    signal = stopped_by.signal_number if isinstance(stopped_by, Interrupted) else None
    findings = [
        *_findings(outcomes, status, reductions, stopped_by),
        *_of_mixed_cpus(report, builds),
        *report.findings,
    ]
    # One mount that was written to keeps many builds out of the cache.
    uncached = [finding for finding in findings if finding.kind == CHANGED_INPUT]
    others = at_most(15, [finding.message for finding in uncached[1:]])
    findings = [finding for finding in findings if finding.kind != CHANGED_INPUT]
    return report.replace(
        status=status,
        succeeded=sum(build.status in ("built", "stopped") for build in builds),
        total=sum(build.status != "cached" for build in builds),
        builds=builds,
        findings=[*findings, *(first.replace(evidence=others) for first in uncached[:1])],
        reductions=reductions,
        run=report.run and report.run.replace(finished=datetime.now(UTC), signal=signal),
    )


def _status(outcomes: list[Outcome], reductions: list[str], stopped_by: EbrigError | None) -> Status:
    statuses = {outcome.build.status for outcome in outcomes}
    causes = {finding.kind for outcome in outcomes for finding in outcome.findings}
    if isinstance(stopped_by, Interrupted):
        return "interrupted"
    if isinstance(stopped_by, HostError | UsageError) or "disk-full" in causes:
        return "error"
    if stopped_by or not statuses or statuses - {"built", "cached", "stopped"}:
        return "failed"
    return "partial" if reductions or "stopped" in statuses or "test-failures" in causes else "success"


def _findings(
    outcomes: list[Outcome], status: Status, reductions: list[str], stopped_by: EbrigError | None
) -> list[Finding]:
    failures_first = sorted(outcomes, key=lambda outcome: outcome.build.status != "failed")
    findings = [finding for outcome in failures_first for finding in outcome.findings]
    if error := stopped_by:
        if not any(finding.kind == error.kind for finding in findings):
            findings.insert(0, Finding.of(error))
    elif not outcomes:
        advice = "Check options that filter easyconfigs, such as --filter-ecs."
        findings.append(Finding(kind="nothing-built", message="Nothing was left to build.", advice=advice))
    if status == "partial" and not arguments.utility_option_among(reductions):
        told = f" ({', '.join(reductions)})" if reductions else ""
        stops = [f"{o.build.easyconfig} {o.build.reason}" for o in outcomes if o.build.status == "stopped"]
        message = f"This run is partial: it was told to do less than a full build{told}."
        advice = "Only a full build shows that the easyconfig works."
        findings.append(Finding(kind="partial", message=message, evidence=stops, advice=advice))
    findings += _of_reuse([outcome.build for outcome in outcomes])
    # Tests that a passing build tolerated are no cause of anything.
    return sorted(findings, key=lambda finding: finding.kind == "tolerated-tests")


def _of_reuse(builds: Sequence[Build]) -> list[Finding]:
    """A reader would take a requested easyconfig for one that this run has tested."""
    requested = [build for build in builds if build.requested]
    if not (reused := [build.easyconfig for build in requested if build.status == "cached"]):
        return []
    if all(build.status == "cached" for build in builds):
        message = "Nothing was left to build: every requested easyconfig came from a cache or a stack."
    else:
        message = f"{len(reused)} of {len(requested)} requested easyconfigs came from a cache or a stack."
    return [Finding(kind="reused", message=message, advice="This run did not build or test them again.")]


def _of_mixed_cpus(report: Report, builds: Sequence[Build]) -> list[Finding]:
    usual = report.system.microarch
    if not (others := [build for build in builds if build.microarch not in (None, usual)]):
        return []
    names = ", ".join(dict.fromkeys(str(build.microarch) for build in others))
    places = [f"{build.easyconfig}: {build.microarch}, on {build.hostname}" for build in others]
    advice = (
        "Some software detects the CPU whatever --optarch says, so test the result on the oldest of them."
        if report.easybuild.optarch
        else "The result may need the newest of them. Choose nodes of one kind, or give --optarch."
    )
    message = f"The builds ran on unlike CPUs: the run is for {usual}, and {len(others)} ran on {names}."
    return [Finding(kind="mixed-cpus", message=message, evidence=at_most(15, places), advice=advice)]


def _caveats(known: Provenance) -> list[Finding]:
    """Where what ran is not quite what was named."""
    caveats = []
    if note := _stand_in_note(known):
        caveats.append(
            Finding(
                kind="stand-in", message=f"The image is a substitute for the OS that you asked for: {note}."
            )
        )
    if known.facts and known.facts.arch != machine.architecture():
        message = f"{known.facts.arch} was emulated with qemu on {machine.architecture()}."
        caveats.append(
            Finding(kind="emulated", message=message, advice="The build times do not apply to real hardware.")
        )
    return caveats


def _stand_in_note(known: Provenance) -> str | None:
    if not isinstance(known.source, Recipe) or not known.facts:
        return None
    system = known.source.system
    is_real = known.facts.os_name == "RHEL" and not system.repositories
    return None if is_real else system.note


def _system(known: Provenance) -> System:
    if not (facts := known.facts):
        return System(hostname=platform.node())
    tool, qemu_model = facts.modules_tool, known.cpu and known.cpu.qemu_model
    return System(
        **facts.model_dump(include={"os_name", "os_version", "arch", "glibc", "python", "gcc"}),
        cpu_model=f"QEMU {qemu_model}" if qemu_model else None,
        gpus=list(known.gpus),
        modules_tool=f"{tool.name} {tool.version}" if tool else None,
        microarch=known.cpu.emulated_target if known.cpu and qemu_model else cpu.microarchitecture(),
        emulated=facts.arch != machine.architecture(),
        hostname=platform.node(),
        kernel=platform.release(),
        memory_mib=machine.memory_mib(),
    )


def _easybuild(known: Provenance) -> EasyBuildInfo:
    info = EasyBuildInfo(optarch=known.optarch)
    easyblocks = [change for change in known.changes if change.repository == "easyblocks"]
    info.easyblock_prs = [change.pull_request for change in easyblocks if change.pull_request]
    if known.release:
        info.version, info.sha256 = known.release.version, known.release.sha256
        info.commits = list(known.release.commits)
    return info


def _with_configuration(
    report: Report, configured: Configuration | None, not_secret: Collection[str]
) -> Report:
    if not configured:
        return report
    easybuild = report.easybuild.replace(
        version=configured.framework_version,
        easyblocks_version=configured.easyblocks_version,
        configuration=configured.configuration,
        # The image's own variables may hold a token too.
        environment={
            n: v for n, v in sorted(configured.environment.items()) if not is_secret(n, v, not_secret)
        },
    )
    cpu_model = report.system.cpu_model if report.system.emulated else configured.cpu_model
    return report.replace(
        easybuild=easybuild, system=report.system.replace(cpu_model=cpu_model, cores=configured.cores)
    )


def _image(known: Provenance, derived: Sequence[DerivedImage]) -> ImageInfo | None:
    if not (image := known.image) or not (source := known.source):
        return None
    is_ready = isinstance(source, ReadyImage)
    listings = [known.facts.packages if known.facts else {}, *(each.packages for each in derived)]
    return ImageInfo(
        os=source.name if isinstance(source, Recipe) else None,
        reference=image.reference,
        digest=image.digest,
        base=source.origin if is_ready else image.labels[inventory.BASE],
        recipe_sha256=None if is_ready else image.labels[inventory.RECIPE],
        note=_stand_in_note(known),
        packages={name: version for listing in listings for name, version in listing.items()},
        derived=derived[-1].image.reference if derived else None,
    )


def _remote_cache(known: Provenance) -> RemoteCacheUse | None:
    if not (urls := known.request.options.remote_cache) or known.request.options.no_cache:
        return None
    return RemoteCacheUse(urls=list(urls), image_id=inventory.id_of(known.image) if known.image else None)


def _run(known: Provenance) -> RunInfo:
    return RunInfo(
        ebrig_version=VERSION,
        directory=str(known.directory.path),
        command=shlex.join(known.request.to_arguments()),
        author=known.request.options.github_user or machine.user_name(),
        started=known.started,
        finished=datetime.now(UTC),
    )


def _interest(outcome: Outcome) -> tuple[bool, bool]:
    return outcome.configured is None, outcome.build.status != "failed"
