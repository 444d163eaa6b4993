"""From a run's builds to a bundle: what goes in, and what is left out."""

import os
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import IO

from ebrig.builds.finished_run import FinishedRun
from ebrig.bundle import modulefiles
from ebrig.bundle.archive.writer import AsBuilt, Writer
from ebrig.bundle.export import description
from ebrig.bundle.export.description import modules_of_stacks
from ebrig.bundle.linking import Linker
from ebrig.bundle.manifest import (
    LARGEST_MODULES,
    Manifest,
    Module,
    Software,
    as_name,
    enclosing,
    lies_in,
    on_disk,
)
from ebrig.core.files.trees import walk
from ebrig.core.plan import PlannedNode
from ebrig.core.report import Build

# These hold times, hosts, temporary paths and the build's environment.
_RECORDS_OF_A_RUN = r"reprod(_[\d_]+)?|easybuild-.*\.log(\..*)?|.*_test_report\.md|.*-easybuild-devel(\.lua)?"
_ONLY_IN_A_BUILD = ("/ebrig", "/tmp")


@dataclass(frozen=True)
class Built:
    build: Build
    root: Path  # its own part of the prefix
    installation: Path | None
    mode_as_built: AsBuilt


class Packer:
    def __init__(
        self, run: FinishedRun, find: Callable[[str], Built], is_available: Callable[[str], bool]
    ) -> None:
        """`find` takes a node's id, and raises unless its tree is on this host."""
        self._nodes = {node.id: node for node in run.plan.nodes}
        self._report, self._options, self._prefix = run.report, run.options, run.options.prefix
        own = (node for node in run.plan.nodes if not node.stack)
        self._by_installation = {f"{self._prefix}/{node.install_dir}": node for node in own}
        self._find, self._is_available = find, is_available
        self._texts: dict[str, bytes] = {}
        self._modes: dict[str, int] = {}  # of those texts
        self._links: dict[str, str] = {}
        self.packed: dict[str, Software] = {}  # by the node's id
        self.linked_to: list[PlannedNode] = []  # declared as needed only to build, but needed to run
        self.unpackable: list[str] = []

    def pack(
        self,
        requested: Sequence[PlannedNode],
        with_dependencies: bool,
        stream: IO[bytes],
        tick: Callable[[], None],
    ) -> Manifest:
        writer = Writer(stream, str(self._report.system.arch), tick)
        needed: list[PlannedNode] = []
        wanted = list(requested)
        while wanted:
            needed = self._with_run_time_dependencies([*needed, *wanted])
            for node in needed:
                is_ours = node in requested or (with_dependencies and not node.stack)
                if is_ours and node.id not in self.packed:
                    self.packed[node.id] = self._add(node, writer)
            left_out = self._left_out([node for node in needed if node.id not in self.packed])
            linker = Linker(self._prefix, writer.contents, writer.elves, self._may_exist)
            uses = linker.uses([*left_out, *self.packed.values()])
            wanted = self._owners(
                [*(use.places[0] for use in uses if use.places), *linker.outside_links().values()], needed
            )
            self.linked_to += wanted
        self._add_modules(writer)
        self.unpackable = writer.unpackable
        pairs = [(node, self.packed[node.id]) for node in needed if node.id in self.packed]
        manifest = description.manifest(self._report, self._options, pairs, left_out, uses, writer.contents)
        writer.finish(manifest)
        return manifest

    def _with_run_time_dependencies(self, nodes: Iterable[PlannedNode]) -> list[PlannedNode]:
        """Each after its dependencies, in an order that does not depend on how they were asked for."""
        ids, depths = {node.id for node in nodes}, dict[str, int]()
        for node in reversed(self._nodes.values()):
            ids.update(each.id for each in self._loaded_by(node) if node.id in ids)
        for node in self._nodes.values():
            depths[node.id] = 1 + max((depths.get(name, 0) for name in node.dependencies), default=0)
        return [self._nodes[name] for name in sorted(ids, key=lambda name: (depths[name], name))]

    def _loaded_by(self, node: PlannedNode) -> list[PlannedNode]:
        return [self._nodes[name] for name in node.dependencies if name not in node.build_dependencies]

    def _add(self, node: PlannedNode, writer: Writer) -> Software:
        built = self._find(node.id)
        # A hidden module and its visible twin share one directory.
        if built.installation and not writer.holds(name := str(node.install_dir)):
            records = re.compile(f"{re.escape(name)}/easybuild/({_RECORDS_OF_A_RUN})")
            writer.add_tree(
                name, built.installation, lambda path: bool(records.fullmatch(path)), built.mode_as_built
            )
        modules = str(node.module_file).partition("/")[0]
        for path in walk(built.root, skip=[built.installation] if built.installation else []):
            name = as_name(os.fsencode(path.relative_to(built.root)))
            if path.is_symlink():
                self._links.setdefault(name, as_name(os.readlink(os.fsencode(path))))
            elif lies_in(name, [modules]) and path.stat().st_size < LARGEST_MODULES:
                if modulefiles.is_shared(name):
                    self._texts[name] = modulefiles.joined(self._texts.get(name, b""), path.read_bytes())
                else:
                    self._texts[name] = path.read_bytes()
                    self._modes[name] = built.mode_as_built(name, path.stat().st_mode)
            elif not writer.holds(name):
                writer.add_file(name, os.fsencode(path), built.mode_as_built)
        software = description.software(node, built.build, self._module(node))
        # EasyBuild's wrapper, which most stacks have, stands for this package without declaring it.
        if writer.contents.links.get(f"{node.install_dir}/bin/openssl", "").startswith(("/usr/", "/bin/")):
            software.os_packages = [*software.os_packages, ["openssl"]]
        return software

    def _module(self, node: PlannedNode) -> Module:
        module_file = str(node.module_file)
        folder = node.module_folder.strip("/") or module_file.removesuffix(f"/{node.module}")
        built = self._find(node.id) if self._is_available(node.id) else None
        return Module(
            module=str(node.module),
            easyconfig=node.easyconfig,
            module_path=f"{self._prefix}/{folder}",
            load_as=module_file.removeprefix(f"{folder}/"),
            installation=None if built and not built.installation else f"{self._prefix}/{node.install_dir}",
            dependencies=[str(each.module) for each in self._loaded_by(node)],
            library_path=modulefiles.facts_at(built.root / module_file).library_path if built else [],
        )

    def _left_out(self, nodes: Sequence[PlannedNode]) -> list[Module]:
        of_stacks = modules_of_stacks([node for node in nodes if node.stack], self._options)
        return [*of_stacks, *(self._module(node) for node in nodes if not node.stack)]

    def _may_exist(self, path: str) -> bool:
        """Run paths name every dependency's folder, so what can be looked up here is."""
        if node := self._owner_of(path):
            if node.id in self.packed or not self._is_available(node.id):
                return node.id not in self.packed
            return os.path.lexists(self._find(node.id).root / on_disk(path.removeprefix(f"{self._prefix}/")))
        for stack in self._options.stack:
            if lies_in(path, [str(stack), str(stack.resolve())]):
                return os.path.lexists(on_disk(path)) or not stack.exists()
        return not lies_in(path, [self._prefix, *_ONLY_IN_A_BUILD])

    def _owners(self, paths: Iterable[str], needed: Sequence[PlannedNode]) -> list[PlannedNode]:
        """The other builds of the run that these paths lie in."""
        taken = {node.install_dir for node in needed}
        owners = {
            node.id: node for node in map(self._owner_of, paths) if node and node.install_dir not in taken
        }
        return [node for name, node in sorted(owners.items()) if self._is_available(name)]

    def _owner_of(self, path: str) -> PlannedNode | None:
        return self._by_installation.get(enclosing(path, self._by_installation) or "")

    def _add_modules(self, writer: Writer) -> None:
        for name, text in sorted(self._texts.items()):
            writer.add_text(name, text, self._modes.get(name, 0o644))
        for name, target in sorted(self._links.items()):
            if not writer.holds(name):
                writer.add_link(name, target)
