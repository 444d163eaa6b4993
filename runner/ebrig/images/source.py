"""What an image can be made from: a catalogue entry, a site's recipe, or a ready image."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path

from ebrig.core.files.hashing import short_digest, text_digest
from ebrig.images.base import Base


class ImageSource(ABC):
    name: str  # for people, and for the image's name
    arch: str
    bases: Sequence[Base]
    has_stock_base = False  # the one that the catalogue names, or a bootstrapped one in its place
    added: str = ""  # for people: the packages that set it apart from another image of that name
    pins: str = ""  # the digest of the package versions that a lock asks for
    fallback: "ImageSource | None" = None  # for when the base cannot be pulled

    @abstractmethod
    def render(self, recipe_format: str) -> str:
        """Raises UsageError if it cannot be had in this format."""

    @abstractmethod
    def digest(self) -> str:
        """Of all that shapes the image but its bases; the same for either format."""

    def labels(self) -> dict[str, str]:
        """What its images say of themselves beyond what all do."""
        return {}

    def remote_name(self) -> str | None:
        """Under which a remote cache has an image that was made from this. None if it never has one."""
        return f"{self.name}-{self.arch}-{short_digest(self.digest(), *self._base_names())}"

    def _base_names(self) -> list[str]:
        return [base.digest if base.kind == "sif" else base.reference for base in self.bases]

    @property
    def origin(self) -> str:
        """What the user or the catalogue named."""
        return self.bases[0].given

    @property
    def needs_apptainer(self) -> bool:
        return any(base.needs_apptainer for base in self.bases)

    def context(self, scratch: Path) -> Path:
        """The folder to build in, holding the files that the recipe copies. `scratch` is an empty one."""
        return scratch


class ReadyImage(ImageSource):
    """`--image`. Only Apptainer has anything to build: it converts an OCI image."""

    name = "ready"

    def __init__(self, base: Base, arch: str) -> None:
        self.base, self.bases, self.arch = base, [base], arch

    def render(self, recipe_format: str) -> str:
        self.base.check_usable(recipe_format)
        if self.base.kind == "sif":
            return ""
        return "Bootstrap: {}\nFrom: {}\n".format(*self.base.apptainer_source)

    def digest(self) -> str:
        return text_digest(self.base.reference)

    def remote_name(self) -> None:
        return None
