"""How users reach a bundle's software. In a hierarchy, a compiler and an MPI library must be loaded first."""

from pathlib import Path

from ebrig.bundle import modulefiles
from ebrig.bundle.manifest import Manifest, Module, lies_in, on_disk


def how_to_load(manifest: Manifest, destination: Path) -> tuple[list[str], list[list[str]]]:
    """What `module use` is given, and the words of a `module load` for each branch of the hierarchy."""

    def opened_by(module: Module) -> list[str]:
        file = module.module_file
        is_here = lies_in(file, [manifest.needs.prefix])
        return modulefiles.facts_at(destination / on_disk(manifest.relative(file) if is_here else file)).opens

    paths, branches = dict[str, None](), dict[tuple[str, ...], list[str]]()
    for software in (each for each in manifest.software if each.requested):
        closure = manifest.closure(software)
        needed = dict.fromkeys(each.module_path for each in closure)
        # The module of an MPI library does not name the compiler that it lies below.
        others = sorted(closure[:-1], key=lambda each: each.module_path.count("/")) if len(needed) > 1 else []
        gates = {each.load_as: opened for each in others if (opened := needed.keys() & opened_by(each))}
        paths |= {path: None for path in needed if not any(path in opened for opened in gates.values())}
        branches.setdefault(tuple(gates), []).append(software.load_as)
    return list(paths), [[*gates, *names] for gates, names in branches.items()]
