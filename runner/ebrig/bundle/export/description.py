"""Filling in a manifest from a run, with nothing that tells one run from another."""

import posixpath
import re
from collections.abc import Sequence
from pathlib import Path

from ebrig.builds.finished_run import FinishedRun
from ebrig.bundle import modulefiles
from ebrig.bundle.linking import newest
from ebrig.bundle.manifest import (
    Contents,
    Cpu,
    LibraryUse,
    Manifest,
    Module,
    Needs,
    Origin,
    Software,
    uses_of_the_os,
)
from ebrig.core import easybuild_options
from ebrig.core.host import cpu
from ebrig.core.plan import PlannedNode
from ebrig.core.report import Build, Report
from ebrig.core.request import InputOptions
from ebrig.core.text import version_numbers
from ebrig.easybuild import arguments, optarch

# The build directory, the staged inputs, and EasyBuild's temporary directory, whose name is random.
# And the OpenSSL wrapper's call to a public server, through the build's proxy.
OF_THE_BUILD = re.compile(r"(?<![\w.-])(?:/ebrig/|/tmp/eb-)[^\s'\";|&)]*|(?<=openssl s_client )[^|;]*")


def software(node: PlannedNode, build: Build, module: Module) -> Software:
    unusable = [command for command in build.sanity_commands if OF_THE_BUILD.search(command)]
    is_as_given = not (node.installed and node.installed.has_other_sources)
    return Software(
        **dict(module),
        requested=node.requested,
        sha256=node.sha256,
        commit=node.commit,
        edited=node.edited,
        group=node.group,
        sources=build.sources if is_as_given else [],
        patches=build.patches if is_as_given else [],
        sanity_commands=[command for command in build.sanity_commands if command not in unusable],
        sanity_commands_left_out=[OF_THE_BUILD.sub("...", command) for command in unusable],
        os_packages=node.declared_os_packages,
    )


def manifest(
    run: FinishedRun,
    packed: Sequence[tuple[PlannedNode, Software]],
    left_out: list[Module],
    uses: list[LibraryUse],
    contents: Contents,
) -> Manifest:
    report = run.report
    nodes, all_software = [node for node, _ in packed], [each for _, each in packed]
    of_the_os = uses_of_the_os(uses, left_out)
    versions = {version for use in of_the_os for version in use.versions}
    groups = {tuple(group) for each in all_software for group in each.os_packages}
    needs = Needs(
        prefix=run.options.prefix,
        arch=str(report.system.arch),
        glibc=newest(versions, "GLIBC"),
        libstdcxx=newest(versions, "GLIBCXX"),
        os_libraries=sorted({use.library for use in of_the_os if not use.may_be_loaded_already}),
        os_packages=[list(group) for group in sorted(groups)],
        cpu=Cpu(target=None, flags=None, native=True) if any(map(_is_of_a_stack, nodes)) else _cpu(report),
        cuda_capabilities=sorted(
            {each for node in nodes for each in node.cuda_capabilities}, key=version_numbers
        ),
        libraries=uses,
    )
    origin = Origin(
        os=report.image and report.image.os,
        recipe_sha256=report.image and report.image.recipe_sha256,
        glibc=report.system.glibc,
        easybuild=report.easybuild.version,
        easybuild_commits=report.easybuild.commits,
        easybuild_sha256=report.easybuild.sha256,
        arguments=_shaping_arguments(nodes),
        reductions=report.reductions,
    )
    listed = dict(contents) | contents.model_dump(include={"modes"})
    return Manifest(origin=origin, software=all_software, left_out=left_out, needs=needs, **listed)


def _is_of_a_stack(node: PlannedNode) -> bool:
    """Its programs are, and the run does not know which CPU they were compiled for."""
    return bool(node.installed and node.installed.stack and not node.installed.gets_only_a_module)


def _cpu(report: Report) -> Cpu:
    flags, arch = report.easybuild.optarch, str(report.system.arch)
    if not flags or re.search(r"native|xHost", flags):
        return Cpu(target=report.system.microarch, flags=flags, native=True)
    return Cpu(
        target=arch if flags == optarch.GENERIC else cpu.target_of(flags, arch), flags=flags, native=False
    )


def _shaping_arguments(nodes: Sequence[PlannedNode]) -> list[str]:
    """But for those that name a file or an address, which would be of this host or could hold a secret."""
    given = [each for node in nodes if node.requested for each in arguments.parse(node.asked_with)]
    plain = (
        each for each in given if each.name not in arguments.FILE_OPTIONS and "/" not in (each.value or "")
    )
    words = (str(each) for each in plain if not easybuild_options.is_harmless(each.name))
    return list(dict.fromkeys(word for word in words if not arguments.secrets_among([word])))


def modules_of_stacks(nodes: Sequence[PlannedNode], options: InputOptions) -> list[Module]:
    """With all that they load in turn, which planning does not follow."""
    named = {_place_of(node): node for node in nodes}
    roots = [stack / folder for stack in options.stack for folder in options.stack_module_path]
    folders = dict.fromkeys([*(folder for folder, _ in named), *roots, *(root / "Core" for root in roots)])
    modules: dict[tuple[Path, str], Module] = {}
    opened: dict[tuple[Path, str], list[Path]] = {}  # in a hierarchy, by each and by what it loads

    def title(place: tuple[Path, str]) -> str:
        return str(named[place].module) if place in named else place[1]

    def add(place: tuple[Path, str]) -> None:
        folder, name = place
        facts, loads = modulefiles.facts_at(folder / name), dict[tuple[Path, str], None]()
        opened[place] = below = list(map(Path, facts.opens))
        for each in _behind(folder, name) or facts.loads:
            places = ((f, each) for f in [*reversed(below), folder, *folders])
            if found := next((p for p in places if modulefiles.file_of(Path(*p)) or _behind(*p)), None):
                if found not in opened:
                    add(found)
                loads[found] = None
                below += [f for f in opened[found] if f not in below]
        modules[place] = Module(
            module=title(place),
            easyconfig=named[place].easyconfig if place in named else "",
            module_path=str(folder),
            load_as=name,
            installation=posixpath.normpath(root) if re.match("/[^/]", root := facts.root or "") else None,
            dependencies=list(map(title, loads)),
            library_path=facts.library_path,
            stack=next((str(stack) for stack in options.stack if folder.is_relative_to(stack)), None),
        )

    for place in named:
        if place not in opened:
            add(place)
    return sorted(modules.values(), key=lambda each: each.module)


def _place_of(node: PlannedNode) -> tuple[Path, str]:
    """The folder to use, and the name to load."""
    name = str(node.module)
    if name.startswith(("Core/", "Compiler/", "MPI/")):
        name = "/".join(name.split("/")[-2:])
    file = str(node.stack_module).removesuffix(modulefiles.LUA)
    if modulefiles.is_shared(file):
        file = f"{posixpath.dirname(file)}/{posixpath.basename(name)}"
    return Path(file.removesuffix(f"/{name}")), name


def _behind(folder: Path, name: str) -> list[str]:
    """The module for which this is an alias, if it is one."""
    shared = modulefiles.file_of((folder / name).with_name(".modulerc"))
    text = modulefiles.text_at(shared.resolve()) if shared and not modulefiles.file_of(folder / name) else ""
    return [module for alias, module in modulefiles.aliases_in(text).items() if alias == name]
