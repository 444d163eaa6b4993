"""`--recipe`: a site's own Dockerfile or Apptainer definition."""

import os
import re
import shutil
from collections.abc import Iterable
from pathlib import Path

from spython.main.parse.parsers import SingularityParser

from ebrig.core.errors import UsageError
from ebrig.core.files import outputs
from ebrig.core.files.hashing import file_digest, text_digest
from ebrig.core.files.reading import read_text
from ebrig.images import conversion
from ebrig.images.base import named_base
from ebrig.images.dockerfile import Dockerfile
from ebrig.images.source import ImageSource


def read(path: Path, arch: str) -> "SiteRecipe":
    text = read_text("recipe", path).replace("\r\n", "\n")
    is_definition = re.search(r"^\s*bootstrap\s*:", text, re.IGNORECASE | re.MULTILINE)
    return (_Definition if is_definition else _SiteDockerfile)(path, text, arch)


class SiteRecipe(ImageSource):
    def __init__(self, path: Path, text: str, arch: str, copied: Iterable[Path]) -> None:
        self._path = path
        self._text = text
        self.copied = sorted(path for path in set(copied) if path.name in text or not outputs.is_output(path))
        self.arch = arch
        self.name = "recipe-" + text_digest(str(path))[:8]

    @property
    def origin(self) -> str:
        return str(self._path)

    def digest(self) -> str:
        files = [file for path in self.copied for file in [path, *_files_below(path)] if file.is_file()]
        names = (os.path.relpath(file, self._path.parent) for file in files)
        contents = (f"{os.access(file, os.X_OK)} {file_digest(file)}" for file in files)
        return text_digest(self._text, *names, *contents)


class _AnyBootstrapParser(SingularityParser):  # type: ignore[misc]
    def _check_bootstrap(self, line: str) -> None:
        """spython refuses all but docker, which matters only for converting a definition."""


class _Definition(SiteRecipe):
    def __init__(self, path: Path, text: str, arch: str) -> None:
        try:
            stages = _AnyBootstrapParser(str(path)).recipe.values()
        except (Exception, SystemExit) as error:  # spython exits on what it does not like
            raise UsageError(f"Cannot read the definition {path}: {error!r}.", "Check its syntax.") from None
        names = [word for stage in stages for line in stage.files for word in line.split()[:1]]
        names += [stage.fromHeader or "" for stage in stages]
        super().__init__(
            path, text, arch, (file for name in filter(None, names) for file in _matches(path.parent, name))
        )
        self.bases = []

    @property
    def needs_apptainer(self) -> bool:
        return True

    def render(self, recipe_format: str) -> str:
        if recipe_format != "apptainer":
            raise UsageError(f"{self._path} is an Apptainer definition.", "Use --engine apptainer.")
        return self._text

    def context(self, scratch: Path) -> Path:
        return self._path.parent


class _SiteDockerfile(SiteRecipe):
    def __init__(self, path: Path, text: str, arch: str) -> None:
        self._dockerfile = Dockerfile(path, text)
        patterns = [*self._dockerfile.copied_patterns(), ".dockerignore"]
        matches = (file for pattern in patterns for file in _matches(path.parent, pattern.lstrip("/") or "."))
        super().__init__(path, text, arch, (file for file in matches if ".." not in file.parts))
        self.bases = [named_base(reference) for reference in self._dockerfile.bases]

    def render(self, recipe_format: str) -> str:
        self._dockerfile.check_needs_no_buildkit()
        return self._text if recipe_format == "docker" else conversion.to_definition(self._dockerfile)

    def context(self, scratch: Path) -> Path:
        """Only what it copies: the folder that it lies in may be a home."""
        for path in self.copied:
            copy = scratch / path.relative_to(self._path.parent)
            copy.parent.mkdir(parents=True, exist_ok=True)
            if path.is_dir():
                shutil.copytree(path, copy, symlinks=True, ignore=outputs.among, dirs_exist_ok=True)
            else:
                shutil.copy(path, copy)
        return scratch


def _files_below(path: Path) -> list[Path]:
    return sorted(Path(parent, name) for parent, _, files in outputs.walk_inputs(path) for name in files)


def _matches(folder: Path, pattern: str) -> list[Path]:
    path = folder / pattern
    return [path] if path.exists() else list(Path(path.anchor).glob(str(path.relative_to(path.anchor))))
