"""Pulls and pushes, which go on in the background while the scheduler runs builds."""

from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait

from ebrig.builds.execute.outcome import Outcome, cached_outcome
from ebrig.builds.image_supply import ImageSupply
from ebrig.builds.monitor import Monitor
from ebrig.builds.remote.pushing import Pusher
from ebrig.builds.workspace import Workspace
from ebrig.cache.remote import entries
from ebrig.core.plan import KeyedNode, KeyedPlan
from ebrig.core.text import counted
from ebrig.engines import Engine

_PULLS_AT_ONCE = 4


class Transfers:
    def __init__(
        self, plan: KeyedPlan, engine: Engine, supply: ImageSupply, workspace: Workspace, monitor: Monitor
    ) -> None:
        self._remotes, self._cache, self._monitor = supply.remotes, workspace.cache, monitor
        self._pull_pool, self._push_pool = ThreadPoolExecutor(_PULLS_AT_ONCE), ThreadPoolExecutor(1)
        for pool in (self._pull_pool, self._push_pool):
            workspace.resources.callback(pool.shutdown, cancel_futures=True)
        wanted = plan.worth_building()
        # The largest first, so that no large one is left to run alone at the end.
        nodes = sorted((n for n in plan.nodes if n.pull_from and n.id in wanted), key=lambda n: -n.pull_bytes)
        if nodes:
            monitor.progress.phase(f"Pulling {counted(len(nodes), 'build')} in the background")
        self._pulls = {node.id: self._pull_pool.submit(self._pull, node) for node in nodes}
        self._pusher = Pusher(
            supply.remotes, supply.request.options, lambda: engine, monitor.progress, monitor.watchdog
        )
        images = list(supply.in_use.values()) if supply.remotes.destination else []
        self._pushes: list[Future[None]] = [
            self._push_pool.submit(self._pusher.push_image, each) for each in images
        ]

    def is_pulling(self, node: KeyedNode) -> bool:
        return node.id in self._pulls and not self._pulls[node.id].done()

    def wait_for_a_pull(self, seconds: float) -> None:
        wait([pull for pull in self._pulls.values() if not pull.done()], seconds, FIRST_COMPLETED)

    def wait_for_all_pulls(self) -> None:
        wait(self._pulls.values())

    def cached(self, node: KeyedNode) -> Outcome | None:
        """It waits for the node's pull, if there is one."""
        remote = self._pulls[node.id].result() if node.id in self._pulls else None
        self._monitor.warn(self._remotes.pull_faults.new_findings())
        outcome = cached_outcome(self._cache, node) if node.decision.shortcut else None
        if outcome and remote:
            outcome.build.origin, outcome.build.reason = remote, f"pulled from {remote}"
        return outcome

    def push(self, node: KeyedNode, outcome: Outcome) -> None:
        build = outcome.build
        if self._remotes.destination and build.status in ("built", "cached") and not node.stack:
            entry = self._cache.entry(build.cache_key or node.key)
            self._pushes.append(self._push_pool.submit(self._pusher.push_entry, entry))

    def finish(self) -> None:
        """A signal stops the pushes, but all verdicts stand."""
        if not all(push.done() for push in self._pushes):
            self._monitor.progress.phase(f"Pushing to {self._pusher.url}")
        try:
            for push in self._pushes:
                push.result()
        finally:
            self._monitor.warn(self._pusher.findings())

    def _pull(self, node: KeyedNode) -> str | None:
        remotes, cache, tick = self._remotes, self._cache, self._monitor.watchdog.check
        for offer in entries.offers_for(remotes, node):
            with (
                remotes.pull_faults.noting(offer.remote.url, node.easyconfig),
                cache.claimed(offer.statement.name, tick),
            ):
                if cached_outcome(cache, node):
                    return None  # another run has brought it
                entries.pull(remotes, cache, offer, lambda: bool(cached_outcome(cache, node)), tick)
                return offer.remote.url
        return None
