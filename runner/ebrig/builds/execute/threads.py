"""The executor for this host: a thread watches each container, and the builds share the cores."""

from collections.abc import Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from dataclasses import replace

from ebrig.builds.actions import os_packages
from ebrig.builds.actions.factory import ActionFactory
from ebrig.builds.agent import AgentRunner
from ebrig.builds.execute import container_build, utility_options
from ebrig.builds.execute.cores import CoreShares
from ebrig.builds.execute.executor import ReadyBuild
from ebrig.builds.execute.outcome import Outcome
from ebrig.builds.run import Run
from ebrig.core.plan import KeyedNode
from ebrig.core.process import TICK_SECONDS
from ebrig.easybuild import arguments


class ThreadExecutor:
    def __init__(
        self, run: Run, agent: AgentRunner, actions: ActionFactory, cores: CoreShares | None = None
    ) -> None:
        self._run, self._agent, self._actions = run, agent, actions
        self._cores = cores or CoreShares(run.options.jobs, actions.tasks.most_cores)
        self._pool = run.resources.enter_context(ThreadPoolExecutor(max(1, self._cores.room())))
        self._running: dict[Future[Outcome], KeyedNode] = {}

    def room(self) -> int:
        return self._cores.room()

    def start(self, builds: Sequence[ReadyBuild]) -> None:
        shares = self._cores.share_out({build.node.id: build.expected_seconds for build in builds})
        for node in [*self._running.values(), *(build.node for build in builds)]:
            if node.id in shares:
                container_build.give_cores(self._run, node, shares[node.id])
        for build in builds:
            self._running[self._pool.submit(self._perform, build)] = build.node

    def finished(self) -> Iterator[tuple[KeyedNode, Outcome | BaseException]]:
        for future in wait(self._running, TICK_SECONDS, FIRST_COMPLETED).done:
            self._cores.give_back((node := self._running.pop(future)).id)
            yield node, future.exception() or future.result()

    def _perform(self, build: ReadyBuild) -> Outcome:
        node, agent = build.node, self._agent
        if (planned := node.derived_image) and planned.is_only_offered:
            derived = os_packages.derive(self._run, agent, self._actions.tasks, node.added_packages)
            # If the pull failed, the image was made here, perhaps with newer packages than the key says.
            node = node.replace(derived_image=derived)
        agent = agent.in_image(node.derived_image.image) if node.derived_image else agent
        is_utility = arguments.utility_option_among(node.arguments)
        perform = utility_options.perform if is_utility else container_build.perform
        return perform(self._run, agent, self._actions, replace(build, node=node))
