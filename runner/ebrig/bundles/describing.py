"""Filling in a manifest from a run, with nothing that tells one run from another."""

import re
from collections.abc import Sequence

from ebrig.bundles.linking import newest
from ebrig.bundles.manifest import (
    Contents,
    Cpu,
    LibraryUse,
    Manifest,
    Module,
    Needs,
    Origin,
    Software,
    lies_in,
)
from ebrig.easybuild import arguments, configuration, optarch
from ebrig.host import cpu
from ebrig.model.options import Options
from ebrig.model.plan import Node
from ebrig.model.report import Build, Report
from ebrig.model.text import version_numbers

# The build directory, the staged inputs, and EasyBuild's temporary directory, whose name is random.
# And the OpenSSL wrapper's call to a public server, through the build's proxy.
_OF_THE_BUILD = re.compile(r"(?<![\w.-])(?:/ebrig/|/tmp/eb-)[^\s'\";|&)]*|(?<=openssl s_client )[^|;]*")


def software(node: Node, build: Build, module: Module, only_in_lua: list[str]) -> Software:
    unusable = [command for command in build.sanity_commands if _OF_THE_BUILD.search(command)]
    return Software(
        **dict(module),
        requested=node.requested,
        sha256=node.sha256,
        sources=build.sources,
        patches=build.patches,
        sanity_commands=[command for command in build.sanity_commands if command not in unusable],
        sanity_commands_left_out=[_OF_THE_BUILD.sub("...", command) for command in unusable],
        os_packages=node.declared_os_packages or node.os_packages,
        only_in_lua=only_in_lua,
    )


def manifest(
    report: Report,
    options: Options,
    packed: Sequence[tuple[Node, Software]],
    left_out: list[Module],
    uses: list[LibraryUse],
    contents: Contents,
) -> Manifest:
    nodes, all_software = [node for node, _ in packed], [each for _, each in packed]
    elsewhere = [each.installation for each in left_out if each.installation]
    of_the_os = [
        use for use in uses if not use.packed_as and not (use.places and lies_in(use.places[0], elsewhere))
    ]
    versions = {version for use in of_the_os for version in use.versions}
    groups = {tuple(group) for each in all_software for group in each.os_packages}
    needs = Needs(
        prefix=options.prefix,
        arch=str(report.system.arch),
        glibc=newest(versions, "GLIBC"),
        libstdcxx=newest(versions, "GLIBCXX"),
        os_libraries=sorted({use.library for use in of_the_os if not use.may_be_loaded_already}),
        os_packages=[list(group) for group in sorted(groups)],
        cpu=_cpu(report),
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
    return Manifest(origin=origin, software=all_software, left_out=left_out, needs=needs, **dict(contents))


def _cpu(report: Report) -> Cpu:
    flags, arch = report.easybuild.optarch, str(report.system.arch)
    if not flags or re.search(r"native|xHost", flags):
        return Cpu(target=report.system.microarch, flags=flags, native=True)
    return Cpu(
        target=arch if flags == optarch.GENERIC else cpu.target_of(flags, arch), flags=flags, native=False
    )


def _shaping_arguments(nodes: Sequence[Node]) -> list[str]:
    """But for those that name a file or an address, which would be of this host or could hold a secret."""
    given = [each for node in nodes if node.requested for each in arguments.parse(node.asked_with)]
    shaping = (
        each
        for each in given
        if not configuration.is_harmless(each.name) and each.name not in arguments.FILE_OPTIONS
    )
    return list(
        dict.fromkeys(
            str(each)
            for each in shaping
            if "/" not in (each.value or "") and not arguments.secrets_among([str(each)])
        )
    )
