"""Which included easyblocks a build can reach, so that one for PyTorch does not rebuild GCC."""

import re
from collections.abc import Iterable, Sequence
from pathlib import Path


class Easyblocks:
    """Goes by the names in their code, which is read and not run. A name in a comment counts too."""

    def __init__(self, shipped: Path, included: Sequence[Path]) -> None:
        self._included = included
        self._files_by_name: dict[str, list[Path]] = {}
        self._names_in: dict[Path, set[str]] = {}
        for path in [*shipped.glob("easybuild/easyblocks/*/[!_]*.py"), *included]:
            code = path.read_text("latin-1")
            for name in [*re.findall(r"^class (\w+)", code, re.MULTILINE), f"module {path.stem}"]:
                self._files_by_name.setdefault(name, []).append(path)
            imports = re.findall(r"easyblocks(?:\.generic|\.\w\b)?(?:\.| import )(\w+)", code)
            self._names_in[path] = {*re.findall(r"\b[A-Z]\w+", code), *(f"module {name}" for name in imports)}
        self._reached: dict[str, set[Path]] = {}

    def included_that(self, classes: Iterable[str]) -> list[Path]:
        """Those that any of these classes leads to."""
        reached = set().union(*(self._from(name) for name in classes if name in self._files_by_name))
        return [path for path in self._included if path in reached]

    def _from(self, start: str) -> set[Path]:
        if start not in self._reached:
            reached = self._reached[start] = set()
            pending = [start]
            while pending:
                for path in set(self._files_by_name.get(pending.pop(), [])) - reached:
                    reached.add(path)
                    pending += self._names_in[path]
        return self._reached[start]
