"""The modules of a stack: what each loads, and the record of its installation. None is run."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path

from ebrig.core.files.contents import content_digest
from ebrig.core.files.hashing import text_digest

_ROOT = re.compile(r"""^(?:local root = "|set root "?)(/[^"\n]+)""", re.MULTILINE)
_LOADS = re.compile(
    r"""^[^#\n]*?\b(?:depends[-_]on|always[-_]load|try[-_]load|load|prereq|module[-_]version)"""
    r"""[ (]+["']?([\w.+/-]+)""",
    re.MULTILINE,
)
_ALIASES = (".modulerc.lua", ".modulerc")


class StackModules:
    """Each module is given by the path of its file."""

    def __init__(self, roots: Sequence[Path], cache_directory: Path, tick: Callable[[], None]) -> None:
        self._roots, self._cache, self._tick = roots, cache_directory, tick
        self._text, self._loaded_by = cache(_text), cache(self._loads)
        self._own_digest = cache(self._digest_without_loads)

    def closure(self, module: str) -> list[str]:
        """It and all that it loads, directly or not."""
        found = {module: None}
        for each in (pending := [module]):
            pending += [loaded for loaded in self._loaded_by(each) if loaded not in found]
            found |= dict.fromkeys(pending)
        return list(found)

    def digest(self, module: str) -> str:
        return text_digest(*sorted(map(self._own_digest, self.closure(module))))[:32]

    def digest_of_external(self, name: str) -> str:
        """One from the image or from a mount is in the key already."""
        return text_digest(*map(self.digest, self._files_for(name)))[:32]

    def record(self, module: str) -> Path | None:
        """The folder in which EasyBuild leaves the easyconfig, the patches and the log."""
        root = _ROOT.search(self._text(module))
        return Path(root[1], "easybuild") if root else None

    def names_in(self, module: str) -> list[str]:
        """Of the modules that it loads, whether they exist or not."""
        return _LOADS.findall(self._text(module))

    def _digest_without_loads(self, module: str) -> str:
        text, record = self._text(module), self.record(module)
        if not record or not record.parent.is_dir():
            return text_digest(module, text)
        # A bundle has no log, and nothing else tells two builds of one easyconfig apart.
        telling = record if any(record.glob("*.log*")) else record.parent
        return text_digest(module, text, content_digest(telling, self._cache, self._tick))

    def _loads(self, module: str) -> list[str]:
        return [file for name in self.names_in(module) for file in self._files_for(name)]

    def _files_for(self, name: str) -> list[str]:
        """In a hierarchy, a name can stand for several. All of them count."""
        if ".." in name.split("/"):
            return []
        flat = [file for root in self._roots for file in _files_at(f"{root}/{name}")]
        return flat or [
            file
            for folder in self._folders.get(name.partition("/")[0], ())
            for file in _files_at(f"{folder}/{name}")
        ]

    @cached_property
    def _folders(self) -> dict[str, list[str]]:
        """For the name of each software, the folders that have it."""
        having = defaultdict(list)
        for root in self._roots:
            for parent, folders, _ in os.walk(root):
                folders.sort()
                for name in folders:
                    having[name].append(parent)
        return having


def _files_at(path: str) -> Iterator[str]:
    """A name without a version stands for every version, and a version without a file for an alias."""
    if os.path.isdir(path):
        names = (name for name in sorted(os.listdir(path)) if not name.endswith("~"))  # as the tools do
        yield from filter(os.path.isfile, (f"{path}/{name}" for name in names))
    elif files := list(filter(os.path.isfile, [f"{path}.lua", path])):
        yield from files
    else:
        yield from filter(os.path.isfile, (f"{os.path.dirname(path)}/{name}" for name in _ALIASES))


def _text(module: str) -> str:
    with suppress(OSError):
        return "" if ".." in module.split("/") else Path(module).read_text(errors="replace")
    return ""
