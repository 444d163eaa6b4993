"""Which easyconfigs are worth planning, going by their text. To plan ten thousand would take minutes.

It errs only by naming too many, and planning then sorts them out.
"""

import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from functools import cached_property
from pathlib import Path

_QUOTED = re.compile(rb"""['"]([\w.+-]+)(?=['"])""")
_NAME, _VERSION = (
    re.compile(rb"""^(?:\xef\xbb\xbf)?%s\s*=\s*['"]([\w.+-]+)['"]\s*(?:#.*)?$""" % parameter, re.MULTILINE)
    for parameter in (b"name", b"version")
)
# EasyBuild's templates put these into the name of a file.
_FROM_TEMPLATES = frozenset(
    b"tar gz tgz gtgz bz tbz tb xz txz z zip whl py cp none any linux x aarch ppc le".split()
)


class Mentions:
    def __init__(self, easyconfigs: Iterable[Path]) -> None:
        self._paths = easyconfigs

    def of_file(self, file: Path) -> Iterator[Path]:
        """Those that may name it as a source or a patch."""
        if file.name == "checksums.json":
            yield from (path for path in self._texts if path.is_relative_to(file.parent))
            return
        name, home = os.fsencode(file.name), os.fsencode(file.parent.name)
        # Beside the easyconfigs of one software, a file is not meant for any other.
        is_for_any = not any(file.parent.glob("*.eb"))
        for path, text in self._texts.items():
            is_near = is_for_any or home in text or str(file).startswith(f"{os.path.dirname(path)}/")
            software = match[1].lower() if is_near and (match := _NAME.search(text)) else b""
            if name in text or (is_near and may_name(text.lower(), file.name, software)):
                namesake = path.with_name(file.name)  # which EasyBuild finds first
                yield from [path] * (namesake == file or not namesake.exists())

    def of_software(self, texts: Iterable[bytes], at_any_depth: bool) -> set[Path]:
        """Those that may depend on one of these easyconfigs."""
        found: set[Path] = set()
        pending = list(texts)
        for text in pending:
            name, version = _NAME.search(text), _VERSION.search(text)
            for path in self._quoting[name[1]] - found if name else ():
                if not version or version[1] in self._texts[path]:
                    found.add(path)
                    pending += [self._texts[path]] * at_any_depth
        return found

    @cached_property
    def _texts(self) -> dict[Path, bytes]:
        return {path: path.read_bytes() for path in self._paths if path.is_file()}

    @cached_property
    def _quoting(self) -> dict[bytes, set[Path]]:
        quoting = defaultdict(set)
        for path, text in self._texts.items():
            for word in _QUOTED.findall(text):
                quoting[word].add(path)
        return quoting


def may_name(text: bytes, file: str, software: bytes = b"") -> bool:
    """Templates give a name its digits and the software's name. Each other word of it stands in the text."""
    name = file.encode(errors="replace").lower()
    words = re.findall(rb"[a-z]+", name.replace(software, b" ") if software else name)
    return name in text or all(word in _FROM_TEMPLATES or word in text for word in words)
