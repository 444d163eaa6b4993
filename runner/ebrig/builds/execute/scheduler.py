"""Going through a plan in dependency order. A failure stops what depends on it, and nothing else."""

import math
import time
from collections import deque
from collections.abc import Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from io import FileIO

from ebrig.builds.actions import durations
from ebrig.builds.execute.container_build import Builder, ReadyBuild
from ebrig.builds.execute.cores import CoreShares
from ebrig.builds.execute.outcome import Outcome, cached_outcome
from ebrig.builds.execute.transfers import Transfers
from ebrig.builds.execute.without_building import built_first, without_building
from ebrig.core.errors import EbrigError
from ebrig.core.plan import KeyedNode, KeyedPlan
from ebrig.core.process import TICK_SECONDS
from ebrig.core.progress import SIGN_OF_LIFE_SECONDS
from ebrig.easybuild import arguments

Outcomes = Iterator[tuple[KeyedNode, Outcome]]


class BuildScheduler:
    """A thread watches each container, and the builds share the cores."""

    def __init__(
        self,
        plan: KeyedPlan,
        known: Mapping[str, Outcome],
        builder: Builder,
        cores: CoreShares,
        transfers: Transfers,
    ) -> None:
        self._plan, self._builder, self._cores, self._transfers = plan, builder, cores, transfers
        self._cache, self._monitor = builder.workspace.cache, builder.monitor
        self._pool = builder.workspace.resources.enter_context(ThreadPoolExecutor(max(1, cores.room())))
        nodes = [node for node in plan.nodes if node.id not in known]
        self._wanted = plan.worth_building()
        self._seconds = dict.fromkeys(known, 0.0) | {
            n.id: durations.likely_seconds(n, self._cache) for n in nodes
        }
        self._chains = durations.chain_seconds(plan, self._seconds)
        self._outcomes = dict(known)
        self._awaited = {node.id: set(built_first(node)) - known.keys() for node in nodes}
        self._dependants: dict[str, list[KeyedNode]] = {node.id: [] for node in nodes}
        for node in nodes:
            for name in self._awaited[node.id]:
                self._dependants[name].append(node)
        self._unblocked = deque(node for node in nodes if not self._awaited[node.id])
        self._pulling: list[KeyedNode] = []
        self._ready: dict[str, KeyedNode] = {}
        self._running: dict[Future[Outcome], KeyedNode] = {}
        self._claims: dict[str, FileIO] = {}  # on the cache keys of the running builds
        self._said_waiting_at: dict[str, float] = {}
        self._stopped_by: BaseException | None = None

    def outcomes(self) -> Outcomes:
        """Yields them as they come, but not the `known` ones of other jobs.

        If the run is cut short, it raises after those of the running builds.
        """
        while self._running or (not self._stopped_by and (self._unblocked or self._pulling or self._ready)):
            try:
                if not self._stopped_by:
                    yield from self._settle_unblocked()
                    yield from self._start()
            except (EbrigError, OSError) as error:
                self._stopped_by = error
            yield from self._collect()
        self._transfers.finish()
        if self._stopped_by:
            raise self._stopped_by

    def _settle_unblocked(self) -> Outcomes:
        self._unblocked.extend(self._pulling)
        self._pulling = []
        while self._unblocked:
            node = self._unblocked.popleft()
            if self._transfers.is_pulling(node):
                self._pulling.append(node)
            elif outcome := without_building(
                node, self._outcomes, self._wanted, self._builder.workspace.directory, self._transfers.cached
            ):
                yield self._finish(node, outcome)
            else:
                self._ready[node.id] = node

    def _start(self) -> Outcomes:
        if self._ready:
            self._monitor.watchdog.check()
        room, starting = self._cores.room(), list[str]()
        for name in sorted(self._ready, key=lambda name: -self._chains[name]) if room else []:
            node = self._ready[name]
            if len(starting) == room:
                break
            if not node.decision.shortcut:
                starting.append(name)
            elif not (claim := self._cache.claim(node.key)):
                self._say_waiting(node)
            elif outcome := cached_outcome(self._cache, node):
                claim.close()
                yield self._finish(self._ready.pop(name), outcome)
            else:
                starting.append(name)
                self._claims[name] = claim
        builds = [self._announce(self._ready.pop(name)) for name in starting]
        shares = self._cores.share_out({name: self._seconds[name] for name in starting})
        for node in [*self._running.values(), *(build.node for build in builds)]:
            if node.id in shares:
                self._builder.give_cores(node, shares[node.id])
        for build in builds:
            self._running[self._pool.submit(self._builder.perform, build)] = build.node

    def _announce(self, node: KeyedNode) -> ReadyBuild:
        position = self._plan.positions[node.id] + 1
        compiles = not arguments.utility_option_among(node.arguments) and not arguments.only_fetch(
            node.arguments
        )
        earlier = self._cache.last_build(node) if compiles else None
        seconds = earlier.build.seconds if earlier else None
        self._monitor.progress.build_started(node.easyconfig, position, len(self._plan.nodes), seconds)
        needed = self._plan.dependencies_of([node])
        loaded = self._plan.needed_to_fetch([node]) if arguments.only_fetch(node.arguments) else needed
        trees = [tree for each in loaded if (tree := self._outcomes[each.id].tree)]
        return ReadyBuild(node, needed, trees, position)

    def _collect(self) -> Outcomes:
        if not self._running and self._pulling:
            if all(map(self._transfers.is_pulling, self._pulling)) and not self._unblocked:
                self._transfers.wait_for_a_pull(TICK_SECONDS)
        elif not self._running:
            time.sleep(TICK_SECONDS if self._ready and not self._unblocked else 0)
        for future in wait(self._running, TICK_SECONDS, FIRST_COMPLETED).done:
            node, result = self._running.pop(future), future.exception() or future.result()
            self._cores.give_back(node.id)
            if claim := self._claims.pop(node.id, None):
                claim.close()
            self._stopped_by = self._stopped_by or (
                result.cut_short_by if isinstance(result, Outcome) else result
            )
            if isinstance(result, Outcome):
                yield self._finish(node, result)

    def _finish(self, node: KeyedNode, outcome: Outcome) -> tuple[KeyedNode, Outcome]:
        self._outcomes[node.id] = outcome
        self._transfers.push(node, outcome)
        self._monitor.progress.build_finished(
            outcome.build, self._plan.positions[node.id] + 1, len(self._plan.nodes)
        )
        for dependant in self._dependants[node.id]:
            self._awaited[dependant.id].remove(node.id)
            if not self._awaited[dependant.id]:
                self._unblocked.append(dependant)
        return node, outcome

    def _say_waiting(self, node: KeyedNode) -> None:
        if time.monotonic() - self._said_waiting_at.get(node.id, -math.inf) > SIGN_OF_LIFE_SECONDS:
            self._said_waiting_at[node.id] = time.monotonic()
            self._monitor.progress.phase(f"Waiting for another run, which is building {node.easyconfig}")
