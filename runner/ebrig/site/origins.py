"""Where software came from, by the copy of its easyconfig. That is searched as text, and never run."""

import os
import re
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from ebrig.core.files.trees import is_real_folder, read_regular

_LARGEST_EASYCONFIG = 16 << 20
_COMMENT = re.compile(r"^[ \t]*#.*", re.MULTILINE)
# A parameter, the start of an extension, or a checksum with or without the name of its file.
_LANDMARK = re.compile(
    r"""^(?P<parameter>\w+) *=|\(\s*(?:['"](?P<extension>[^'"\n]+)['"]|(?P<own>name))\s*,"""
    r"""|['"](?:(?P<file>[^'"\n]+)['"]\s*:\s*['"])?(?P<sha256>[0-9a-f]{64})['"]""",
    re.MULTILINE,
)
# By easyblock, or by the name of the language: the type of a package URL.
_INDEXES = {
    **dict.fromkeys(["PythonPackage", "PythonBundle", "CargoPythonPackage", "CargoPythonBundle"], "pypi"),
    "Python": "pypi",
    "RPackage": "cran",
    "R": "cran",
    "RubyGem": "gem",
    "Ruby": "gem",
}
_PACKAGES_THEMSELVES = ("PythonPackage", "CargoPythonPackage", "RPackage", "RubyGem")
_SIGNS_OF_AN_INDEX = {"pypi": "PYPI_", "cran": "cran.r-project.org", "gem": "rubygems.org"}


class Origins:
    def __init__(self, installation: Path | None) -> None:
        self._text = _COMMENT.sub("", _easyconfig_in(installation / "easybuild")) if installation else ""

    def parameter(self, name: str) -> str | None:
        """If it is given as a plain text."""
        found = re.search(
            rf"""\n{name} *= *['"]([^'"%\n]+)['"] *(?:#.*)?$""", f"\n{self._text}", re.MULTILINE
        )
        return found[1] if found else None

    def index_of_extensions(self) -> str | None:
        if "bioconductor.org" in self._text:  # its packages are mixed with those of CRAN
            return None
        signs = map(self.parameter, ("exts_defaultclass", "easyblock", "name"))
        return _INDEXES.get(next(filter(None, signs), ""))

    def index(self) -> str | None:
        """The one that the software itself was downloaded from."""
        if (easyblock := self.parameter("easyblock")) not in _PACKAGES_THEMSELVES:
            return None
        index = _INDEXES[easyblock]
        is_by_default = index == "pypi" and not re.search(r"source_urls|git_config|download_", self._text)
        return index if is_by_default or _SIGNS_OF_AN_INDEX[index] in self._text else None

    def github_account(self) -> str | None:
        return self.parameter("github_account") if "GITHUB_" in self._text else None

    def checksums(self, extensions: Collection[str]) -> dict[str | None, dict[str, str | None]]:
        """For each extension, and under None for the software: each SHA-256, and any name of its file."""
        found: dict[str | None, dict[str, str | None]] = {}
        owner, own = None, self.parameter("name")
        for landmark in _LANDMARK.finditer(self._text):
            if landmark["sha256"]:
                found.setdefault(owner, {})[landmark["sha256"]] = landmark["file"]
            elif landmark["parameter"]:
                owner = None
            elif (named := own if landmark["own"] else landmark["extension"]) in extensions:
                owner = named
        return found


def _easyconfig_in(folder: Path) -> str:
    with suppress(OSError):
        for name in sorted(os.listdir(folder)) if is_real_folder(folder) else ():
            if name.endswith(".eb"):
                return read_regular(folder / name, _LARGEST_EASYCONFIG).decode(errors="replace")
    return ""
