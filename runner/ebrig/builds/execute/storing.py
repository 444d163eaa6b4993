"""Putting a build's tree where it belongs: in the cache, in the run directory, or in both."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from datetime import UTC, datetime

from ebrig.builds.actions.action import HOST_CPU
from ebrig.builds.execute.outcome import Outcome, cached_outcome
from ebrig.builds.execute.prefix import Tree
from ebrig.builds.run import Run
from ebrig.builds.stacks.comparison import note_files
from ebrig.cache.entry import EntryRecord
from ebrig.cache.pending import PendingEntry
from ebrig.core.errors import Interrupted, TimedOut
from ebrig.core.files.trees import move_tree
from ebrig.core.host import cpu, machine
from ebrig.core.plan import KeyedNode, PlannedNode
from ebrig.core.report import Finding
from ebrig.core.secrets import is_secret
from ebrig.core.text import at_most
from ebrig.easybuild.events import ImageFacts
from ebrig.easybuild.licences import restriction_on

_MOST_PLACES = 15
_KEEP_IT = "Do not share the run directory."


def keep(run: Run, facts: ImageFacts, node: KeyedNode, outcome: Outcome, tree: Tree) -> None:
    """If the node uses the cache, the caller holds the claim on its key."""
    build = outcome.build
    if build.status not in ("built", "stopped"):
        outcome.was_masked = bool(run.secrets.scrub(tree.root))
        with suppress(Interrupted):  # a scheduler leaves no time to copy it
            _leave_in_run(run, outcome, tree)
        return
    if installation := tree.installation():
        run.secrets.scrub_logs(installation / "easybuild")
        note_files(node, installation)
    if node.requested or run.options.no_cache:
        _leave_in_run(run, outcome, tree)
    try:
        with _as_pending(run, facts, node, outcome, tree) as pending:
            tree = replace(tree, root=pending.tree) if pending else tree
            if _is_free_of_secrets(run, outcome, tree) and pending:
                run.cache.pending.note_no_secrets(node.key, pending)
                _publish(run, outcome, node, pending)
            if not build.cache_key:
                _leave_in_run(run, outcome, tree)
    except (Interrupted, TimedOut) as error:
        outcome.cut_short_by = error


def from_an_earlier_run(run: Run, node: KeyedNode) -> Outcome | None:
    """A build that passed, in a run that was stopped before the cache had it. The caller holds the claim."""
    cache, builds = run.cache, run.cache.pending
    if not (pending := builds.find(node.key, run.secrets.digest)):
        return None
    if not run.secrets.places_in(pending.tree, run.watchdog.check):
        cache.publish(node, pending.record, pending.tree, pending.stays, run.watchdog.check)
    builds.drop(node.key)
    return cached_outcome(cache, node)


@contextmanager
def _as_pending(
    run: Run, facts: ImageFacts, node: KeyedNode, outcome: Outcome, tree: Tree
) -> Iterator[PendingEntry | None]:
    """None if the cache is not to have it. If the block is cut short, the next run finds it."""
    cache, builds = run.cache, run.cache.pending
    is_wanted = outcome.build.status == "built" and not tree.uncacheable
    has_claim = bool(node.decision.shortcut)
    claim = cache.claim(node.key) if is_wanted and not has_claim else None
    try:
        if not is_wanted or (not has_claim and (not claim or cached_outcome(cache, node))):
            yield None
            return
        pending = None
        with suppress(*[OSError] * node.requested):
            record = run.secrets.mask_model(_record(run, facts, node, outcome, tree))
            pending = builds.add(node.key, record, tree.root, node.requested, run.secrets.digest)
        yield pending
        builds.drop(node.key)
    finally:
        if claim:
            claim.release()


def _is_free_of_secrets(run: Run, outcome: Outcome, tree: Tree) -> bool:
    try:
        places = run.secrets.places_in(tree.root, run.watchdog.check_signals)
    except Interrupted:
        if outcome.build.tree:
            message = f"The run was stopped before {tree.node.easyconfig} was searched for secrets."
            outcome.findings.append(
                Finding(kind="secret", message=message, advice=_KEEP_IT, easyconfig=tree.node.easyconfig)
            )
        raise
    outcome.findings += [_holds_a_secret(tree.node, places, run)] if places else []
    return not places


def _publish(run: Run, outcome: Outcome, node: KeyedNode, pending: PendingEntry) -> None:
    # What is requested today is a dependency tomorrow. A fault in copying it costs only that.
    with suppress(*[OSError, TimedOut] * pending.stays):
        entry = run.cache.publish(node, pending.record, pending.tree, pending.stays, run.watchdog.check)
        if not pending.stays:
            outcome.tree, outcome.build.cache_key = Tree(node, entry.tree), entry.key


def _leave_in_run(run: Run, outcome: Outcome, tree: Tree) -> None:
    root = run.directory.tree(tree.node.name)
    if root != tree.root:
        move_tree(tree.root, root, run.watchdog.check_signals)
    outcome.build.tree = run.directory.relative(root)
    outcome.tree = replace(tree, root=root) if outcome.build.status == "built" else None


def _record(run: Run, facts: ImageFacts, node: KeyedNode, outcome: Outcome, tree: Tree) -> EntryRecord:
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
        cpu=node.inputs[HOST_CPU],
        cpu_features=[] if is_emulated else sorted(cpu.features()),
        images=list(run.images.values()),
    )


def _holds_a_secret(node: PlannedNode, places: list[str], run: Run) -> Finding:
    names = [name for name, value in run.variables.items() if is_secret(name, value, run.options.not_secret)]
    declare = " or ".join(f"--not-secret {name}" for name in names)
    return Finding(
        kind="secret",
        message=f"The installation of {node.easyconfig} holds a secret, so it is not cached and cannot be "
        "exported. It is in the run directory, unchanged.",
        evidence=at_most(_MOST_PLACES, places),
        advice=_KEEP_IT + (f" If the value is not a secret, say so with {declare}." if names else ""),
        easyconfig=node.easyconfig,
    )
