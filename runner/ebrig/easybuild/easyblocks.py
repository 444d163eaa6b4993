"""Which included easyblocks a build can reach, so that one for PyTorch does not rebuild GCC."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from ebrig.easybuild.easyconfig import without_comments


class Easyblocks:
    """Goes by the names in their code, which is read and not run."""

    def __init__(self, shipped: Path, included: Sequence[Path], hooks: Sequence[Path]) -> None:
        self._included = included
        self._files_by_name: dict[str, list[Path]] = {}
        self._names_in: dict[Path, set[str]] = {}
        self._for_every_build = [f"module {path.stem}" for path in hooks]
        for path in shipped.glob("easybuild/easyblocks/*/[!_]*.py"):
            self._add(path, path.read_text("latin-1"))
        for path in [*included, *hooks]:
            self._add(path, code := without_comments(path.read_bytes()))
            # People import their own modules in every way that Python has.
            imports = " ".join(re.findall(r".*import(?:\s*\([^)]*|.*)", code))
            self._names_in[path] |= {f"module {name}" for name in re.findall(r"\w+", imports)}
            if not re.search(r"^class ", code, re.MULTILINE):  # it is there for what importing it does
                self._for_every_build.append(f"module {path.stem}")
        self._reached: dict[str, set[Path]] = {}

    def included_that(self, classes: Iterable[str]) -> list[Path]:
        """Those that any of these classes leads to."""
        names = [name for name in [*classes, *self._for_every_build] if name in self._files_by_name]
        reached = set().union(*map(self._from, names))
        return [path for path in self._included if path in reached]

    def _add(self, path: Path, code: str) -> None:
        for name in [*re.findall(r"^class (\w+)", code, re.MULTILINE), f"module {path.stem}"]:
            self._files_by_name.setdefault(name, []).append(path)
        imports = re.findall(r"easyblocks(?:\.generic|\.\w\b)?(?:\.| import )(\w+)", code)
        self._names_in[path] = {*re.findall(r"\b[A-Z]\w+", code), *(f"module {name}" for name in imports)}

    def _from(self, start: str) -> set[Path]:
        if start not in self._reached:
            reached = self._reached[start] = set()
            pending = [start]
            while pending:
                for path in set(self._files_by_name.get(pending.pop(), [])) - reached:
                    reached.add(path)
                    pending += self._names_in[path]
        return self._reached[start]
