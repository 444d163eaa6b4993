"""What became of one easyconfig, whether it was built or found in the cache."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from ebrig.builds.actions.cached import entry_for
from ebrig.builds.tree import Tree
from ebrig.cache.builds import BuildCache
from ebrig.core.errors import EbrigError
from ebrig.core.plan import KeyedNode, PlannedNode
from ebrig.core.report import Build, BuildStatus, Finding
from ebrig.easybuild.events import Configuration

CHANGED_INPUT = "changed-input"  # the kind of a finding


@dataclass
class Outcome:
    build: Build
    findings: list[Finding] = field(default_factory=list)
    reductions: list[str] = field(default_factory=list)
    configured: Configuration | None = None
    tree: Tree | None = None  # only if others can be built on it
    cut_short_by: EbrigError | None = None
    was_masked: bool = False  # a secret was overwritten in what it left

    @classmethod
    def of(
        cls, node: PlannedNode, status: BuildStatus, findings: Iterable[Finding] = (), **fields: Any
    ) -> "Outcome":
        """`fields` are those of its entry in the report."""
        named = node.model_dump(include={"easyconfig", "requested", "module", "sha256", "stack"})
        derived = (
            node.derived_image.image.reference if isinstance(node, KeyedNode) and node.derived_image else None
        )
        return cls(Build(status=status, derived_image=derived, **named, **fields), list(findings))

    @property
    def unusable_because(self) -> str | None:
        """Why nothing can be built on it."""
        if self.tree or self.build.stack:
            return None
        ending = {"failed": "failed", "stopped": "was stopped before it was installed"}.get(self.build.status)
        return f"needs {self.build.easyconfig}, which {ending}" if ending else self.build.reason


def cached_outcome(cache: BuildCache, node: KeyedNode) -> Outcome | None:
    if not (entry := entry_for(node, cache)) or not entry.record:
        return None
    kept = {name: getattr(entry.record.build, name) for name in ("sources", "patches", "sanity_commands")}
    outcome = Outcome.of(node, "cached", entry.record.findings, cache_key=entry.key, origin="local", **kept)
    if node.decision.differs:
        outcome.build.differs, outcome.build.reason = list(node.decision.differs), node.decision.reason
    outcome.tree, outcome.reductions = Tree(node, entry.tree), entry.record.reductions
    return outcome
