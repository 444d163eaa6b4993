"""What the jobs of a run tell each other, beyond what all jobs do."""

from pathlib import Path
from typing import Any, Self

from ebrig.builds.execute.outcome import Outcome
from ebrig.builds.tree import Tree
from ebrig.core.container import DerivedImage
from ebrig.core.model import Model
from ebrig.core.plan import KeyedNode, KeyedPlan
from ebrig.core.report import Build, Finding, Report
from ebrig.easybuild.events import Configuration
from ebrig.jobs.job import JobResult, Trouble


class Submission(Model, frozen=True):
    as_given: list[str]  # the command, by which the same one is known again
    only_plans: bool = False
    only_shows: bool = False
    tables: list[Any] = []  # the batch system's table in each settings file


class PlannedRun(Model, frozen=True):
    """What the planning job found."""

    outline: Report
    plan: KeyedPlan
    shared_inputs: dict[str, str]  # the parts that all actions have
    derived_images: dict[str, DerivedImage]  # by their references
    image_of: dict[str, str]  # the reference for each node's id
    cpu_features: list[str]
    node_name: str


class PartResult(JobResult):
    build: Build | None = None
    findings: list[Finding] = []
    reductions: list[str] = []
    configured: Configuration | None = None
    tree: Path | None = None
    uncacheable: str | None = None  # that tree, and what is built on it
    cpu_features: list[str] = []  # of its builder, if that was not the CPU that the run is planned for
    report: Report | None = None  # of a planning job that was stopped

    @classmethod
    def of(cls, outcome: Outcome) -> Self:
        was_not_stored = bool(outcome.cut_short_by and not outcome.tree)
        return cls(
            passed=outcome.build.status in ("built", "cached", "stopped") and not was_not_stored,
            lacked_memory=any(finding.kind in ("out-of-memory", "killed") for finding in outcome.findings),
            build=outcome.build,
            findings=outcome.findings,
            reductions=outcome.reductions,
            configured=outcome.configured,
            tree=outcome.tree.root if outcome.tree else None,
            uncacheable=outcome.tree.uncacheable if outcome.tree else None,
        )

    def cut_short(self, trouble: Trouble) -> Self:
        return super().cut_short(trouble).replace(findings=[])

    def outcome(self, node: KeyedNode) -> Outcome | None:
        tree = Tree(node, self.tree, self.uncacheable) if self.tree else None
        return (
            Outcome(self.build, self.findings, self.reductions, self.configured, tree) if self.build else None
        )
