"""Module files, which are in Lua or in Tcl. They are read, and never run."""

import os
import posixpath
import re
from dataclasses import dataclass, field
from pathlib import Path

from ebrig.bundle.manifest import LARGEST_MODULES, Manifest, Module, as_name
from ebrig.core.files.trees import read_regular

LUA = ".lua"
HOW_TO_GET_TCL = "For Environment Modules, build with -- --module-syntax=Tcl --disable-module-depends-on."

# The statements as EasyBuild writes them.
_HELP = re.compile(r"\[(=*)\[.*?\]\1\]|^proc ModulesHelp.*?^\}", re.DOTALL | re.MULTILINE)
_ROOT = re.compile(r'^(?:local root = "|set root "?)([^"\n]+)', re.MULTILINE)
_LOAD = re.compile(
    r'^(?:(?!--)[^#\n])*?\b(?:(?:always_load|load|depends_on)\("|(?:module load|depends-on)\s+)([^\s"]+)',
    re.MULTILINE,
)
_LIBRARY_PATH = re.compile(
    r'^[ \t]*(prepend.path|append.path|setenv)[(\s]+"?LD_LIBRARY_PATH"?[,\s]+(.+)', re.MULTILINE
)
_OPENS = re.compile(r'^[ \t]*(?:prepend_path\("MODULEPATH", |module use )"?(/[^"\n]+)', re.MULTILINE)
_ALIAS = re.compile(r'^[ \t]*module[-_]version[( ]+"?([^\s"]+)/([^\s"/]+)"?,? +"?([^\s")]+)', re.MULTILINE)
_VARIABLE = re.compile(r'setenv[(\s]+"?EB(VERSION|EXTSLIST)\w+"?[,\s]+"?([^"\n]*)')
# A name may have hyphens, and so may a version, as in Matrix-1.6-1.
_EXTENSION = re.compile(r"(.+?)(?:-(v?\d+(?:[._+-].*|[a-z]{1,2}\d+)?))?")
_IN_THE_ROOT = re.compile(r'^(?:"?\$root|(?:pathJoin)?\(?root\b(?:(?:, | \.\. )")?)/?')


@dataclass
class Facts:
    root: str | None = None
    loads: list[str] = field(default_factory=list)
    opens: list[str] = field(default_factory=list)  # the folders of a hierarchy that it adds to MODULEPATH
    library_path: list[str] = field(default_factory=list)
    version: str | None = None  # of the software, without the toolchain
    extensions: list[tuple[str, str | None]] = field(default_factory=list)  # with their versions


def is_shared(path: str) -> bool:
    """All versions of a name have their aliases in one file."""
    return posixpath.basename(path).removesuffix(LUA) == ".modulerc"


def redefined(earlier: bytes, later: bytes) -> set[str]:
    """The aliases that stand for another module in the later text of a shared file."""
    before = aliases_in(as_name(earlier))
    return {
        alias for alias, module in aliases_in(as_name(later)).items() if before.get(alias, module) != module
    }


def joined(earlier: bytes, later: bytes) -> bytes:
    """Two texts of a shared file. A later text that says nothing new changes nothing."""
    if moved := redefined(earlier, later):
        last = {alias: line for line in later.splitlines() for alias in aliases_in(as_name(line))}

        def updated(line: bytes) -> bytes:
            return next((last[alias] for alias in aliases_in(as_name(line)) if alias in moved), line)

        earlier, later = (b"\n".join([*map(updated, text.splitlines()), b""]) for text in (earlier, later))
    known, lines = set(earlier.splitlines()), later.splitlines()
    if not earlier or known.issuperset(lines):
        return earlier or later
    # A guard over several lines stays whole.
    added = [line for line in lines if line not in known or line.strip() == b"}"]
    return b"\n".join([earlier.rstrip(b"\n"), *added, b""])


def is_packed(manifest: Manifest, module: Module) -> bool:
    """A ModuleRC easyconfig has no module file, only a line in the shared one."""
    path = manifest.relative(module.module_file)
    return path in manifest.files or path + LUA in manifest.files


def needs_lmod(manifest: Manifest, module: Module) -> bool:
    """Lmod reads both languages, and Environment Modules only Tcl."""
    paths = [manifest.relative(each.module_file) for each in manifest.closure(module)]
    if not is_packed(manifest, module):
        paths.append(f"{posixpath.dirname(paths[-1])}/.modulerc")
    return any(path + LUA in manifest.files and path not in manifest.files for path in paths)


def file_of(module_file: Path) -> Path | None:
    """In whichever language it is there."""
    stem = str(module_file).removesuffix(LUA)
    return next((Path(path) for path in (stem + LUA, stem) if os.path.isfile(path)), None)


def facts_at(module_file: Path) -> Facts:
    path = file_of(module_file)
    return facts_in(text_at(path.resolve())) if path else Facts()


def text_at(path: Path) -> str:
    return as_name(read_regular(path, LARGEST_MODULES))


def aliases_in(text: str) -> dict[str, str]:
    """Of a shared file: each alias, such as Java/11, with the module that it stands for."""
    return {f"{name}/{alias}": f"{name}/{version}" for name, version, alias in _ALIAS.findall(text)}


def facts_in(text: str) -> Facts:
    text = _HELP.sub("", text)
    root = _ROOT.search(text)
    facts = Facts(root[1] if root else None, _LOAD.findall(text), _OPENS.findall(text))
    variables = dict(_VARIABLE.findall(text))
    facts.version = variables.get("VERSION")
    listed = map(_EXTENSION.fullmatch, dict.fromkeys(variables.get("EXTSLIST", "").split(",")))
    facts.extensions = [(each[1], each[2]) for each in listed if each]
    for command, argument in _LIBRARY_PATH.findall(text):
        value = argument.rstrip('") \t')
        if facts.root and (start := _IN_THE_ROOT.match(value)):
            value = posixpath.join(facts.root, value[start.end() :]).removesuffix("/")
        # What a module computes is left out.
        folders = [each for each in value.lstrip('"').split(":") if re.fullmatch(r'/[^"$\[]*', each)]
        at = len(facts.library_path) if command.startswith("append") else 0
        facts.library_path[at:at] = folders
    return facts
