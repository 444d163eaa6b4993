"""Running the agent in a container, and following what it reports."""

import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path

from ebrig.builds.monitor import Monitor
from ebrig.builds.workspace import Workspace
from ebrig.core.container import ContainerExit, Image
from ebrig.core.errors import EngineError
from ebrig.core.files.ownership import held
from ebrig.core.files.publishing import scratch_folder
from ebrig.core.files.trees import open_regular
from ebrig.core.log import Log
from ebrig.core.process import Watch
from ebrig.core.progress import Activity
from ebrig.easybuild import layout
from ebrig.easybuild.events import AgentEvents
from ebrig.easybuild.tasks import Task
from ebrig.engines import Engine

_SECONDS_BETWEEN_LOOKS = 0.5
_LONGEST_EVENT = 1 << 24
_MOST_EVENT_BYTES = 64_000_000


class _Overrun(Exception):
    """Stops a container that floods its events."""


@dataclass(frozen=True)
class AgentRunner:
    """Runs the agent's tasks in one image."""

    workspace: Workspace
    monitor: Monitor
    engine: Engine
    image: Image
    work_dir: Path | None = None  # this run's folder on the node's own disk

    def in_image(self, image: Image) -> "AgentRunner":
        return replace(self, image=image)

    def ask(self, name: str, task: Task) -> AgentEvents:
        """For a task that leaves no files."""
        with scratch_folder(self.workspace.scratch) as scratch:
            self.perform(name, task, scratch / "work", record := AgentEvents())
        return record

    def perform(
        self,
        name: str,
        task: Task,
        work: Path,
        record: AgentEvents,
        position: int = 0,
        answer: Callable[[AgentEvents], None] = lambda _: None,
    ) -> ContainerExit:
        """Fills in `record` as it goes, so that it is of use even if this raises."""
        self.monitor.watchdog.check()
        with (
            Log(self.log_of(name), self.workspace.secrets, self.monitor.progress.log) as log,
            Log(self.workspace.directory.events(name), self.workspace.secrets) as events_copy,
            scratch_folder(self.work_dir or self.workspace.scratch) as engine_scratch,
        ):
            log.path.touch()
            follow = self._follower(work / layout.EVENTS, record, events_copy)
            show = self._shower(record, log, position)

            def tick() -> None:
                follow()
                answer(record)
                show()
                self.monitor.watchdog.check()

            def write(output: bytes) -> None:
                follow()  # the agent reports a secret before EasyBuild can print it
                log.write(output)

            try:
                spec = task.container(self.image, work, engine_scratch)
                with held(work):  # the agent ends the container when this is let go
                    ending = self.engine.run(spec, Watch(write, tick))
            except _Overrun:
                ending = ContainerExit(1)
            finally:
                with suppress(_Overrun):
                    follow()
                if record.secrets:  # with --debug, EasyBuild prints its options while it reads them
                    self.workspace.secrets.scrub_file(log.path)
            if not record.started:
                raise EngineError(
                    f"The container did not start under {self.engine.name} (exit code {ending.code}).",
                    f"The log is {log.path}.",
                    log.tail(10),
                )
        return ending

    def log_of(self, name: str) -> Path:
        return self.workspace.directory.log(name)

    def last_lines(self, name: str, count: int = 30) -> list[str]:
        return Log(self.log_of(name), self.workspace.secrets).tail(count)

    def _shower(self, record: AgentEvents, log: Log, position: int) -> Callable[[], None]:
        shown_at, shown_step = 0.0, None

        def masked(text: str) -> str:
            return self.workspace.secrets.mask(text.encode(errors="replace")).decode(errors="replace")

        def show() -> None:
            nonlocal shown_at, shown_step
            step, extension, command = record.current_step, record.extension, record.running_command
            if not step or (step == shown_step and time.monotonic() - shown_at < _SECONDS_BETWEEN_LOOKS):
                return
            shown_at, shown_step = time.monotonic(), step
            activity = Activity(
                step,
                record.current_step_since,
                f"{extension.name}, {extension.number} of {extension.of}" if extension else None,
                masked(command.text) if command else None,
                log.last_line() if record.has_output else None,
            )
            self.monitor.progress.build_is_at(position, activity)

        return show

    def _follower(self, path: Path, record: AgentEvents, copy: Log) -> Callable[[], None]:
        offset = 0

        def follow() -> None:
            nonlocal offset
            if not (file := open_regular(path)):
                return
            with file:
                file.seek(offset)
                while (line := file.readline(_LONGEST_EVENT)).endswith(b"\n") or len(line) == _LONGEST_EVENT:
                    if offset + len(line) > _MOST_EVENT_BYTES:
                        record.garbled = (
                            f"The container reported more than {_MOST_EVENT_BYTES // 10**6} MB of events."
                        )
                        raise _Overrun
                    offset += len(line)
                    known = len(record.secrets)
                    record.add(line)
                    if record.secrets[known:]:
                        self.workspace.secrets.add(record.secrets[known:])
                    copy.write(line)

        return follow
