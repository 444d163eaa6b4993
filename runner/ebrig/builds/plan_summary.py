"""What `ebrig plan` says of a keyed plan."""

import json

from pydantic import BaseModel, Field

from ebrig.builds.run import Run
from ebrig.core.host import emulation
from ebrig.core.plan import KeyedPlan
from ebrig.core.report import Finding


class MissingFile(BaseModel):
    name: str
    is_patch: bool
    urls: list[str]
    instructions: str | None


class PlannedBuild(BaseModel):
    easyconfig: str
    cached: bool
    requested: bool
    blocked: bool  # itself, or through what it needs
    reason: str  # why it is cached or not
    origin: str | None  # of one that is cached: local, stack, or the remote cache that has it
    differs: list[str] = []  # in the entry that --keep-deps takes
    download_bytes: int | None  # from that remote cache
    module: str | None
    dependencies: list[str]
    stack: str | None
    os_packages: list[list[str]]
    missing_files: list[MissingFile]  # to be downloaded, unless a finding says that they cannot be
    earlier_seconds: float | None  # of its latest build in the cache, under any key
    earlier_bytes: int | None
    short_name: str = Field(exclude=True)


class PlanSummary(BaseModel):
    builds: list[PlannedBuild]
    findings: list[Finding]  # the blockers first

    @property
    def exit_code(self) -> int:
        return int(not self.builds or any(build.blocked for build in self.builds))

    def whole_json(self) -> str:
        """With what --json leaves out."""
        builds = [build.model_dump() | {"short_name": build.short_name} for build in self.builds]
        return json.dumps(self.model_dump() | {"builds": builds})


def summary_of(run: Run, graph: KeyedPlan, declared_arch: str | None = None) -> PlanSummary:
    cache, blocked = run.cache, graph.with_dependants(lambda node: node.blockers)
    names = {node.id: node.easyconfig for node in graph.nodes}
    earlier = {node.id: cache.last_build(node) for node in graph.nodes}
    builds = [
        PlannedBuild(
            **node.model_dump(include={"easyconfig", "requested", "module", "stack", "os_packages"}),
            cached=not node.decision.runs,
            differs=list(node.decision.differs),
            blocked=node.id in blocked,
            reason=node.decision.reason,
            origin=node.pull_from or ("stack" if node.stack else "local" if node.cached else None),
            download_bytes=node.pull_bytes if node.pull_from else None,
            dependencies=[names[name] for name in node.dependencies],
            missing_files=[MissingFile.model_validate(file.model_dump()) for file in node.missing_files],
            earlier_seconds=last.build.seconds if (last := earlier[node.id]) else None,
            earlier_bytes=last.bytes if last else None,
            short_name=f"{node.software}-{node.version}" if node.software else node.easyconfig,
        )
        for node in graph.nodes
    ]
    findings = [*(finding for node in graph.nodes for finding in node.blockers), *run.provenance.warnings]
    if not builds:
        findings.insert(0, Finding(kind="nothing-built", message="Nothing is left to build."))
    if declared_arch:
        message = f"This host cannot run {declared_arch}, so it was only declared to EasyBuild for planning."
        advice = f"To build it here, run: {emulation.command_to_enable(declared_arch)}"
        findings.append(Finding(kind="emulation", message=message, advice=advice))
    return run.secrets.mask_model(PlanSummary(builds=builds, findings=findings))
