"""Putting a build's tree where it belongs: in the cache, in the run directory, or in both."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime

from ebrig.builds.actions.action import HOST_CPU
from ebrig.builds.execute.outcome import Outcome, cached_outcome
from ebrig.builds.stacks.outdated import note_files
from ebrig.builds.tree import Tree
from ebrig.builds.workspace import Workspace
from ebrig.cache.entry import EntryRecord
from ebrig.cache.pending import PendingEntry
from ebrig.cache.remote.statement import ImageDescription
from ebrig.core.errors import Interrupted, TimedOut
from ebrig.core.files.trees import move_tree
from ebrig.core.host import cpu, groups, machine
from ebrig.core.plan import KeyedNode, PlannedNode
from ebrig.core.process import Watchdog
from ebrig.core.report import Finding
from ebrig.core.secrets import is_secret
from ebrig.core.text import at_most
from ebrig.easybuild.licences import restriction_on
from ebrig.easybuild.run_records import SiteLogs
from ebrig.easybuild.tasks import AgentTasks

_MOST_PLACES = 15
_KEEP_IT = "Do not share the run directory."


@dataclass(frozen=True)
class Storage:
    workspace: Workspace
    watchdog: Watchdog
    tasks: AgentTasks
    images: Mapping[str, ImageDescription]  # those in use

    def keep(self, node: KeyedNode, outcome: Outcome, tree: Tree) -> None:
        """If the node uses the cache, the caller holds the claim on its key."""
        build = outcome.build
        if build.status not in ("built", "stopped"):
            outcome.was_masked = bool(self.workspace.secrets.scrub(tree.root))
            with suppress(Interrupted):  # a scheduler leaves no time to copy it
                self._leave_in_run(outcome, tree)
            return
        if installation := tree.installation():
            own = SiteLogs.of(tree.root, str(node.install_dir))
            records = "|".join([re.escape(f"{node.install_dir}/easybuild/"), *([own.records] if own else [])])
            self.workspace.secrets.scrub_logs(tree.root, records, own.log if own else None)
            note_files(node, installation)
        if node.group and installation:
            outcome.findings += _give_to_group(tree, node.group)
        if node.requested or self.tasks.options.no_cache:
            self._leave_in_run(outcome, tree)
        try:
            with self._as_pending(node, outcome, tree) as pending:
                tree = replace(tree, root=pending.tree) if pending else tree
                if self._is_free_of_secrets(outcome, tree) and pending:
                    self.workspace.cache.pending.note_no_secrets(node.key, pending)
                    self._publish(outcome, node, pending)
                if not build.cache_key:
                    self._leave_in_run(outcome, tree)
        except (Interrupted, TimedOut) as error:
            outcome.cut_short_by = error

    def from_an_earlier_run(self, node: KeyedNode) -> Outcome | None:
        """A build that passed in a run that stopped before the cache had it. The caller holds the claim."""
        cache, builds = self.workspace.cache, self.workspace.cache.pending
        if not (pending := builds.find(node.key, self.workspace.secrets.digest)):
            return None
        if not self.workspace.secrets.places_in(pending.tree, self.watchdog.check):
            cache.publish(node, pending.record, pending.tree, pending.stays, self.watchdog.check)
        builds.drop(node.key)
        return cached_outcome(cache, node)

    @contextmanager
    def _as_pending(self, node: KeyedNode, outcome: Outcome, tree: Tree) -> Iterator[PendingEntry | None]:
        """None if the cache is not to have it. If the block is cut short, the next run finds it."""
        cache, builds = self.workspace.cache, self.workspace.cache.pending
        is_wanted = outcome.build.status == "built" and not tree.uncacheable
        has_claim = bool(node.decision.shortcut)
        claim = cache.claim(node.key) if is_wanted and not has_claim else None
        try:
            if not is_wanted or (not has_claim and (not claim or cached_outcome(cache, node))):
                yield None
                return
            pending = None
            with suppress(*[OSError] * node.requested):
                record = self.workspace.secrets.mask_model(self._record(node, outcome, tree))
                pending = builds.add(
                    node.key, record, tree.root, node.requested, self.workspace.secrets.digest
                )
            yield pending
            builds.drop(node.key)
        finally:
            if claim:
                claim.close()

    def _is_free_of_secrets(self, outcome: Outcome, tree: Tree) -> bool:
        try:
            places = self.workspace.secrets.places_in(tree.root, self.watchdog.check_signals)
        except Interrupted:
            if outcome.build.tree:
                message = f"The run was stopped before {tree.node.easyconfig} was searched for secrets."
                outcome.findings.append(
                    Finding(kind="secret", message=message, advice=_KEEP_IT, easyconfig=tree.node.easyconfig)
                )
            raise
        outcome.findings += [_holds_a_secret(tree.node, places, self.tasks)] if places else []
        return not places

    def _publish(self, outcome: Outcome, node: KeyedNode, pending: PendingEntry) -> None:
        # What is requested today is a dependency tomorrow. A fault in copying it costs only that.
        with suppress(*[OSError, TimedOut] * pending.stays):
            entry = self.workspace.cache.publish(
                node, pending.record, pending.tree, pending.stays, self.watchdog.check
            )
            if not pending.stays:
                outcome.tree, outcome.build.cache_key = Tree(node, entry.tree), entry.key

    def _leave_in_run(self, outcome: Outcome, tree: Tree) -> None:
        root = self.workspace.directory.tree(tree.node.name)
        if root != tree.root:
            move_tree(tree.root, root, self.watchdog.check_signals)
        outcome.build.tree = self.workspace.directory.relative(root)
        outcome.tree = replace(tree, root=root) if outcome.build.status == "built" else None

    def _record(self, node: KeyedNode, outcome: Outcome, tree: Tree) -> EntryRecord:
        facts = self.tasks.facts
        is_emulated = facts.arch != machine.architecture()
        return EntryRecord(
            inputs=node.inputs,
            lineage=node.lineage,
            build=outcome.build,
            findings=outcome.findings,
            reductions=outcome.reductions,
            has_installation=bool(tree.installation()),
            system=f"{facts.os_name} {facts.os_version}, {facts.arch}",
            created=datetime.now(UTC),
            software=node.software,
            licence=restriction_on(node),
            group=node.group,
            cpu=node.inputs[HOST_CPU],
            cpu_features=[] if is_emulated else sorted(cpu.features()),
            is_built_on_unverified=tree.is_built_on_unverified,
            images=list(self.images.values()),
        )


def _give_to_group(tree: Tree, group: str) -> list[Finding]:
    """In the container, that name stood for the user's own group."""
    try:
        groups.give(tree.root, group)
    except OSError as error:
        message = f"The files of {tree.node.easyconfig} could not be given to the group {group} on this host."
        advice = "Its bundle has the group all the same."
        return [Finding(kind="group", message=message, evidence=str(error).splitlines()[:1], advice=advice)]
    return []


def _holds_a_secret(node: PlannedNode, places: list[str], tasks: AgentTasks) -> Finding:
    names = [
        name for name, value in tasks.variables.items() if is_secret(name, value, tasks.options.not_secret)
    ]
    declare = " or ".join(f"--not-secret {name}" for name in names)
    return Finding(
        kind="secret",
        message=f"The installation of {node.easyconfig} holds a secret, so it is not cached and cannot be "
        "exported. It is in the run directory, unchanged.",
        evidence=at_most(_MOST_PLACES, places),
        advice=_KEEP_IT + (f" If the value is not a secret, say so with {declare}." if names else ""),
        easyconfig=node.easyconfig,
    )
