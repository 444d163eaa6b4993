"""How plain eb checked an installation, by its log and its easyconfig. These are searched, and never run."""

import ast
import lzma
import re
import warnings
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path

from xopen import xopen

from ebrig.bundle.export.description import OF_THE_BUILD
from ebrig.bundle.install.record import Checks
from ebrig.bundle.manifest import as_name
from ebrig.core.files.trees import is_real_folder, open_regular, read_regular

_LONGEST_TEXT = 1 << 20
_LOG = re.compile(r".*\.log(\.(gz|bz2|xz))?")
_START_OF_A_MESSAGE = re.compile(rb"== \d{4}-\d\d-\d\d [\d:,]+ \S+:\d+ [A-Z]+ ")
_VERSION = re.compile(r"This is EasyBuild (\S+)")
_BUILD_FOLDER = re.compile(r"Build dir set to (/.+)")
_PASSED = re.compile(r"sanity check command (.+?) ran successfully! \(output: ", re.DOTALL)
# The check of a Python extension. The log does not say what others, such as R's, get as their input.
_IMPORT = re.compile(
    r"(?:running cmd: |Running (?:shell )?command.*:\n\t)"
    r"""(.*python\S* (?:-s )?-c ["']import [\w.]+["'])\s*$"""
)


def checks_of(installation: Path, tick: Callable[[], None]) -> Checks | None:
    """None if it has no log that can be read."""
    folder = installation / "easybuild"
    with suppress(OSError, EOFError, ValueError, lzma.LZMAError, zlib.error):
        paths = folder.iterdir() if is_real_folder(folder) else ()
        if logs := [path for path in paths if _LOG.fullmatch(path.name) and not path.is_symlink()]:
            checks = _in_log(max(logs, key=lambda path: (path.stat().st_mtime, path.name)), tick)
            checks.os_packages = _os_packages(folder)
            return checks if checks.easybuild else None
    return None


def _in_log(path: Path, tick: Callable[[], None]) -> Checks:
    checks, commands, of_the_build, is_checking = Checks(), dict[str, None](), OF_THE_BUILD, False
    for message in _messages(path, tick):
        if found := _VERSION.match(message):
            checks.easybuild = found[1]
        elif found := _BUILD_FOLDER.match(message):
            # Software that was built in its installation keeps that folder.
            if not found[1].endswith("/".join(path.parts[-4:-2])):
                of_the_build = re.compile(rf"{OF_THE_BUILD.pattern}|{re.escape(found[1])}[^\s'\";|&)]*")
        elif found := _PASSED.match(message) or (_IMPORT.match(message) if is_checking else None):
            commands[found[1].replace("\0", "")] = None
        is_checking = is_checking or message.startswith("sanity checking...")
    checks.sanity_commands = [each for each in commands if not of_the_build.search(each)]
    checks.sanity_commands_left_out = [
        of_the_build.sub("...", each) for each in commands if of_the_build.search(each)
    ]
    return checks


def _messages(path: Path, tick: Callable[[], None]) -> Iterator[str]:
    """The start of each. A message may have many lines, such as all that a command printed."""
    if not (file := open_regular(path)):
        return
    message = bytearray()
    with file, xopen(file, "rb", threads=0) as log:
        for line in iter(lambda: log.readline(_LONGEST_TEXT), b""):
            if start := _START_OF_A_MESSAGE.match(line):
                tick()
                yield as_name(bytes(message))
                message = bytearray(line[start.end() :])
            elif len(message) < _LONGEST_TEXT:
                message += line
    yield as_name(bytes(message))


def _os_packages(folder: Path) -> list[list[str]]:
    """The copy in reprod/ has values in place of constants such as OS_PKG_IBVERBS_DEV."""
    for path in [*folder.glob("reprod/*.eb"), *folder.glob("*.eb")]:
        faults = (SyntaxError, ValueError, TypeError, RecursionError, MemoryError)
        with suppress(*faults), warnings.catch_warnings(action="ignore"):
            for statement in ast.parse(read_regular(path, _LONGEST_TEXT)).body:
                match statement:
                    case ast.Assign(targets=[ast.Name(id="osdependencies")], value=value):
                        groups = (
                            [each] if isinstance(each, str) else each for each in ast.literal_eval(value)
                        )
                        return [list(map(str, group)) for group in groups if group]
    return []
