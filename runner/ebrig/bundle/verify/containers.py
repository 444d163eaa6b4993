"""Running one of the check scripts in a container, and reading what it left."""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path

from ebrig.bundle import elf
from ebrig.bundle.manifest import as_bytes, as_name
from ebrig.core.container import ContainerSpec, GpuRequest, Image, Mount
from ebrig.core.errors import EngineError
from ebrig.core.files.ownership import held
from ebrig.core.files.publishing import scratch_folder
from ebrig.core.files.trees import copy_files, open_regular
from ebrig.core.log import Log
from ebrig.core.process import Watch
from ebrig.core.progress import Progress
from ebrig.core.resources import CHECKS
from ebrig.core.text import printable
from ebrig.easybuild import layout
from ebrig.engines import Engine

_TASK = "/ebrig/task"
_LONGEST_ANSWER = 1 << 24

Task = Mapping[str, Sequence[str]]  # lists of words, by the names that the scripts read them under


@dataclass(frozen=True)
class CheckOutput:
    """The bundle's programs could write here too, so these are read as untrusted."""

    folder: Path

    def raw(self, name: str) -> str:
        if not (file := open_regular(self.folder / name)):
            return ""
        with file:
            file.seek(max(0, file.seek(0, 2) - _LONGEST_ANSWER))
            return as_name(file.read(_LONGEST_ANSWER))

    def text(self, name: str) -> str:
        return printable(self.raw(name)).strip()

    def last_lines(self, name: str) -> list[str]:
        return [line[:300] for line in self.text(name).splitlines() if line.strip()][-12:]

    def numbers(self, name: str) -> list[int]:
        return list(dict.fromkeys(map(int, re.findall(r"\d{1,9}", self.raw(name)))))

    def version(self, name: str) -> str | None:
        return match[0] if (match := re.search(r"\d+(\.\d+)+", self.text(name))) else None

    def symbol_versions(self, name: str) -> list[str]:
        if not (file := open_regular(self.folder / name)):
            return []
        with file:
            return facts.defined if (facts := elf.read(file)) else []

    def variables(self, name: str) -> dict[str, str]:
        return dict(entry.split("=", 1) for entry in self.raw(name).split("\0") if "=" in entry)


@dataclass
class Containers:
    engine: Engine
    image: Image
    scratch: Path
    network: str
    gpus: GpuRequest | None
    log_of: Callable[[str], Log]
    progress: Progress
    tick: Callable[[], None]
    mounts: list[Mount] = field(default_factory=list)
    environment: dict[str, str] = field(default_factory=dict)
    needs_root: bool = False  # to read what is mounted
    groups: Sequence[str] = ()  # whose members alone may load some of the modules

    @contextmanager
    def run(self, script: str, name: str, task: Task) -> Iterator[CheckOutput]:
        self.tick()
        with scratch_folder(self.scratch) as folder, self.log_of(name) as log:
            copy_files(CHECKS, folder / "task")
            for file, words in task.items():
                (folder / "task" / file).write_bytes(b"".join(as_bytes(word) + b"\0" for word in words))
            for each in ("work/home", "tmp", "engine"):
                (folder / each).mkdir(parents=True)
            own = [Mount(folder / "task", _TASK), Mount(folder / "work", layout.WORK, True)]
            home = f"{layout.WORK}/home"
            spec = ContainerSpec(
                image=self.image,
                command=["bash", f"{_TASK}/run.sh", f"{_TASK}/{script}.sh"],
                mounts=[*own, Mount(folder / "tmp", "/tmp", True), *self.mounts],
                workdir=home,
                network=self.network,
                scratch=folder / "engine",
                environment={"HOME": home, **self.environment},
                needs_root=self.needs_root,
                gpus=self.gpus,
                groups=self.groups,
            )
            log.path.touch()
            with held(folder / "work"):  # run.sh ends the container when this is let go
                ending = self.engine.run(spec, Watch(log.write, self.tick))
            answers = CheckOutput(folder / "work")
            if not answers.text("ended"):
                message = f"A container under {self.engine.name} ended early (exit code {ending.code})."
                raise EngineError(message, f"The image needs bash. The log is {log.path}.", log.tail(10))
            yield answers
