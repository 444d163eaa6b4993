"""`ebrig site uses`: which modules load, bundle or link something."""

import os
import re
import stat
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path

from ebrig.core.files.trees import is_real_folder, open_regular
from ebrig.site.tree import SiteModule, SiteTree

_LIBRARY_FOLDERS = ("lib", "lib64")


def users_of(tree: SiteTree, name: str) -> list[dict[str, str]]:
    """Software does not use itself, but a module does use the extensions and libraries that it holds."""
    modules, wanted = tree.modules.values(), _plain(name)
    itself = [each for each in modules if wanted in map(_plain, _names_of(each))]
    through: dict[SiteModule, str] = {}
    for module in modules:
        if reason := next(_ways(module, name, wanted), None):
            through[module] = reason
    through |= tree.loading(tree.aliases_named(name))
    for module, dependency in tree.dependants([*itself, *through]).items():
        through[module] = dependency.name
    # The dependants of the software may be among it too, in another version.
    named = set(itself)
    for module in itself:
        through.pop(module, None)
        if other := next((each for each in module.dependencies if each in named), None):
            through[module] = other.name
    return [{"module": each.name, "through": through[each]} for each in modules if each in through]


def _names_of(module: SiteModule) -> list[str]:
    return [module.name, module.load_as, module.software, f"{module.software}/{module.facts.version}"]


def _ways(module: SiteModule, name: str, wanted: str) -> Iterator[str]:
    for extension, version in module.facts.extensions:
        if wanted in (_plain(extension), _plain(f"{extension}/{version}")):
            yield f"the extension {extension} {version or ''}".rstrip()
    if module.installation and (name.startswith("lib") or ".so" in name):
        linked: Iterable[str] | None = module.summary.os_libraries
        yield from (f"its own {each}" for each in _own_libraries(module.installation) if _is(each, name))
        linked = _linked_by(module.installation) if linked is None else linked
        yield from (f"the library {each}" for each in linked if _is(each, name))
    # What it loads from another tree.
    here = {each.software for each in module.dependencies}
    for load in module.facts.loads:
        if (software := load.partition("/")[0]) not in here and wanted in (_plain(load), _plain(software)):
            yield load


def _plain(name: str) -> str:
    """Python's packages are the same with a hyphen and with an underscore."""
    return name.lower().replace("_", "-")


def _is(library: str, name: str) -> bool:
    """libssl and libssl.so both stand for libssl.so.3."""
    stem = name if re.search(r"\.so(\.|$)", name) else f"{name}.so"
    return f"{library}.".startswith(f"{stem}.") or library == name


def _own_libraries(installation: Path) -> Iterator[str]:
    for folder in filter(is_real_folder, (installation / name for name in _LIBRARY_FOLDERS)):
        with suppress(OSError):
            yield from sorted(os.listdir(folder))


def _linked_by(installation: Path) -> Iterator[str]:
    """For an installation whose record does not say."""
    from ebrig.bundle import elf  # slow to load

    for parent, _, names in os.walk(installation):
        for name in names:
            path = f"{parent}/{name}"
            with suppress(OSError):
                may_be_one = ".so" in name or os.lstat(path).st_mode & stat.S_IXUSR
                if may_be_one and (file := open_regular(Path(path))):
                    with file:
                        facts = elf.read(file) if file.read(len(elf.MAGIC)) == elf.MAGIC else None
                    yield from map(os.path.basename, facts.needed if facts else ())
