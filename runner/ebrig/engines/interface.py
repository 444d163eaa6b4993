"""What every engine offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

from ebrig.core.container import ContainerExit, ContainerSpec, Image, ImageSpec
from ebrig.core.errors import EngineError, HostError, UsageError
from ebrig.core.process import Watch
from ebrig.core.request import EngineOptions


class Engine(ABC):
    """Making one connects to it; any failure of the engine itself is a HostError."""

    name: str
    version: str
    recipe_format = "docker"

    @classmethod
    def for_options(cls, options: EngineOptions, cache: Path) -> Self:
        return cls()

    def check_works(self) -> None:  # noqa: B027
        """A closer look than connecting takes, for `doctor`."""

    def check_can_go_offline(self) -> None:  # noqa: B027
        """That a container can be given no network at all."""

    @abstractmethod
    def find_image(self, reference: str) -> Image | None:
        """The image, if the engine has it. Never pulls."""

    def find_base(self, reference: str, arch: str) -> Image | None:
        """If the name stands for several architectures, the image for this one."""
        return self.find_image(reference)

    @abstractmethod
    def images(self, label: str) -> list[Image]:
        """The images that carry this label."""

    @abstractmethod
    def pull(self, reference: str, arch: str, watch: Watch) -> None: ...

    @abstractmethod
    def load(self, archive: Path, reference: str, watch: Watch) -> None:
        """Take in an archive in the format of `docker save`, which may be consumed."""

    @abstractmethod
    def save(self, image: Image, destination: Path, watch: Watch) -> None: ...

    def restore(self, path: Path, reference: str, arch: str, labels: Mapping[str, str], watch: Watch) -> None:
        """Take in what `save` wrote, under this engine or another. The file stays."""
        self.load(path, reference, watch)

    def labels_of_sif(self, path: Path) -> dict[str, str]:
        raise UsageError(f"Only Apptainer can use {path}.", "Use --engine apptainer.")

    @abstractmethod
    def build(self, spec: ImageSpec, watch: Watch) -> None: ...

    @abstractmethod
    def remove(self, image: Image) -> None: ...

    @abstractmethod
    def run(self, spec: ContainerSpec, watch: Watch) -> ContainerExit:
        """Run as the caller or its stand-in, without privileges. However it ends, the container is gone."""

    @abstractmethod
    def attach(self, spec: ContainerSpec, tick: Callable[[], None]) -> int:
        """Run it in the same way, on this process's own input and output. Returns its exit code."""

    def remove_orphans(self) -> None:  # noqa: B027
        """Remove this user's containers whose scratch folder is gone, as after ebrig or the engine died."""

    def file_of(self, image: Image) -> Path | None:
        """Where the image lies, under an engine whose recipes name a base by its path."""
        return None

    def ending(self, code: int) -> ContainerExit:
        """From how the engine's own command ended. A signal that a container got shows as 128 + signal."""
        if code < 0:
            raise self.failure("finish the container", f"its own process died of signal {-code}.")
        return ContainerExit(code)

    def failure(self, action: str, detail: str = "") -> HostError:
        message = f"{self.name.capitalize()} could not {action}"
        return EngineError(f"{message}: {detail.strip()}" if detail else f"{message}.")
