"""From a run's builds to a bundle: what goes in, and what is left out."""

import functools
import os
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from ebrig.builds.finished_run import FinishedRun
from ebrig.builds.tree import Tree
from ebrig.bundle import modulefiles, warnings
from ebrig.bundle.archive.writer import Writer
from ebrig.bundle.export import description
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
from ebrig.cache.builds import BuildCache
from ebrig.cache.entry import Entry
from ebrig.core.archive.compression import Compressor
from ebrig.core.errors import EbrigError, UsageError
from ebrig.core.files.reading import read_bytes
from ebrig.core.files.trees import walk
from ebrig.core.lock import LOCK, Lock
from ebrig.core.plan import PlannedNode
from ebrig.core.report import Finding
from ebrig.core.text import at_most
from ebrig.easybuild import run_records

if TYPE_CHECKING:
    from ebrig.cache.remote.signing import Keyring

_ONLY_IN_A_BUILD = ("/ebrig", "/tmp")


def is_installed(run: FinishedRun, node: PlannedNode) -> bool:
    is_only_checked = node.installed and node.installed.is_only_checked
    return run.status_of(node) in ("built", "cached") and not (node.stack or is_only_checked)


class Packer:
    def __init__(
        self, run: FinishedRun, cache: BuildCache, stream: Compressor, tick: Callable[[], None]
    ) -> None:
        self._run, self._cache, self._tick = run, cache, tick
        self._prefix = run.options.prefix
        self._writer = Writer(stream, str(run.report.system.arch), tick)
        self._nodes = {node.id: node for node in run.plan.nodes}
        own = (node for node in run.plan.nodes if not node.stack)
        self._by_installation = {f"{self._prefix}/{node.install_dir}": node for node in own}
        self._tree, self._is_available = functools.cache(self._find), functools.cache(self._can_find)
        self._texts: dict[str, bytes] = {}
        self._modes: dict[str, int] = {}  # of those texts
        self._links: dict[str, str] = {}
        self._packed: dict[str, Software] = {}  # by the node's id
        self._linked_to: list[PlannedNode] = []  # declared as needed only to build, but needed to run

    def pack(self, with_dependencies: bool, signer: "Keyring | None") -> Manifest:
        run, writer = self._run, self._writer
        requested = [node for node in run.plan.nodes if node.requested and is_installed(run, node)]
        needed: list[PlannedNode] = []
        wanted: list[PlannedNode] = list(requested)
        while wanted:
            needed = self._with_run_time_dependencies([*needed, *wanted])
            for node in needed:
                is_ours = node in requested or (with_dependencies and not node.stack)
                if is_ours and node.id not in self._packed:
                    self._packed[node.id] = self._add(node)
            left_out = self._left_out([node for node in needed if node.id not in self._packed])
            linker = Linker(self._prefix, writer.contents, writer.elves, self._may_exist)
            uses = linker.uses([*left_out, *self._packed.values()])
            wanted = self._owners(
                [*(use.places[0] for use in uses if use.places), *linker.outside_links().values()], needed
            )
            self._linked_to += wanted
        self._add_modules()
        pairs = [(node, self._packed[node.id]) for node in needed if node.id in self._packed]
        manifest = description.manifest(run, pairs, left_out, uses, writer.contents)
        writer.finish(manifest, self._lock(requested), signer)
        for node, _ in pairs:
            if (entry := self._entry(node)) and (faults := entry.check(tick=self._tick)):
                message = f"The installation of {node.easyconfig} in the cache is damaged."
                raise UsageError(message, run.how_to_rebuild, at_most(10, faults))
        return manifest

    def findings(self, manifest: Manifest) -> Iterator[Finding]:
        """What the user should know before passing the bundle on."""
        nodes = self._run.plan.nodes
        yield from warnings.on_licences([node for node in nodes if node.id in self._packed])
        yield from warnings.on_native_cpu(manifest)
        yield from warnings.on_contents(manifest)
        if stopped := [
            node.easyconfig for node in nodes if node.requested and not is_installed(self._run, node)
        ]:
            message = "These were stopped before they were installed, and are left out."
            yield Finding(kind="partial", message=message, evidence=stopped)
        if copied := [
            str(n.module)
            for n in nodes
            if n.id in self._packed and n.installed and "--skip" in n.installed.options
        ]:
            message = (
                "This run added to these, and did not build them. The bundle has the whole installations."
            )
            yield Finding(kind="partial", message=message, evidence=copied)
        if linked := [str(node.module) for node in self._linked_to]:
            message = "The software links to these build dependencies, so it needs them to run."
            yield Finding(kind="build-dependency", message=message, evidence=linked)
        if special := self._writer.unpackable[:10]:
            message = "These are sockets, pipes or devices, and are left out."
            yield Finding(kind="special-file", message=message, evidence=special)

    def _lock(self, requested: Sequence[PlannedNode]) -> bytes | None:
        """Of this software alone. The run of an earlier release has none."""
        if not (path := self._run.folder / LOCK).exists():
            return None
        lock = Lock.decode(read_bytes("lock", self._run.inside(LOCK)), str(path))
        return lock.narrowed_to({str(node.module) for node in requested}).encode().encode()

    def _find(self, name: str) -> Tree:
        """By its node's id. Raises unless it is on this host, and fit to be exported."""
        run, node = self._run, self._nodes[name]
        if not is_installed(run, node):
            raise UsageError(f"{node.easyconfig} was not installed in {run.folder}.", "Build it in full.")
        for finding in run.report.findings:
            if finding.kind == "secret" and finding.easyconfig == node.easyconfig:
                message = f"{node.easyconfig} installed a secret, and is not exported."
                remedy = (
                    "Build it without the secret, or with --not-secret NAME if the value is not a secret."
                )
                raise UsageError(message, remedy, finding.evidence)
        if (installed := node.installed) and installed.is_moved:
            message = f"{installed.folder} was copied to another prefix, and would not work there."
            raise UsageError(message, f"Run it again with --prefix {installed.stack}.")
        tree = run.tree_of(node, self._cache)
        module_file = modulefiles.file_of(tree.root / str(node.module_file))
        has_only_alias = not module_file and not (tree.root / str(node.install_dir)).exists()
        if not tree.has_module() or not (tree.installation() or has_only_alias):
            message = f"The installation of {node.easyconfig} in {tree.root} is damaged."
            raise UsageError(message, run.how_to_rebuild)
        return tree

    def _can_find(self, name: str) -> bool:
        try:
            return bool(self._tree(name))
        except EbrigError:
            return False

    def _entry(self, node: PlannedNode) -> Entry | None:
        key = self._run.builds[node.id].cache_key
        return self._cache.entry(Path(key).name) if key else None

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

    def _add(self, node: PlannedNode) -> Software:
        writer, tree, entry = self._writer, self._tree(node.id), self._entry(node)

        def mode_as_built(name: str, mode: int) -> int:
            return entry.mode_as_built(on_disk(name), mode) if entry else mode

        if node.group:
            places = [str(node.install_dir), *(f"{node.module_file}{end}" for end in ("", modulefiles.LUA))]
            writer.groups |= dict.fromkeys(places, node.group)
        records = run_records.pattern_for(tree.root, str(node.install_dir))
        # A hidden module and its visible twin share one directory.
        if (installation := tree.installation()) and not writer.holds(name := str(node.install_dir)):
            is_hollow = node.installed and node.installed.gets_only_a_module  # the rest is a copy
            unwanted = re.compile(f"{re.escape(name)}/.*", re.DOTALL) if is_hollow else records
            writer.add_tree(name, installation, unwanted, mode_as_built)
        modules = str(node.module_file).partition("/")[0]
        for path in walk(tree.root, skip=[installation] if installation else []):
            name = as_name(os.fsencode(path.relative_to(tree.root)))
            if records.fullmatch(name):
                continue
            if path.is_symlink():
                self._links.setdefault(name, as_name(os.readlink(os.fsencode(path))))
            elif lies_in(name, [modules]) and path.stat().st_size < LARGEST_MODULES:
                if modulefiles.is_shared(name):
                    self._texts[name] = modulefiles.joined(self._texts.get(name, b""), path.read_bytes())
                else:
                    self._texts[name] = path.read_bytes()
                    self._modes[name] = mode_as_built(name, path.stat().st_mode)
            elif not writer.holds(name):
                writer.add_file(name, os.fsencode(path), mode_as_built)
        software = description.software(node, self._run.builds[node.id], self._module(node))
        # EasyBuild's wrapper, which most stacks have, stands for this package without declaring it.
        if writer.contents.links.get(f"{node.install_dir}/bin/openssl", "").startswith(("/usr/", "/bin/")):
            software.os_packages = [*software.os_packages, ["openssl"]]
        return software

    def _module(self, node: PlannedNode) -> Module:
        module_file = str(node.module_file)
        folder = node.module_folder.strip("/") or module_file.removesuffix(f"/{node.module}")
        tree = self._tree(node.id) if self._is_available(node.id) else None
        return Module(
            module=str(node.module),
            easyconfig=node.easyconfig,
            module_path=f"{self._prefix}/{folder}",
            load_as=module_file.removeprefix(f"{folder}/"),
            installation=None if tree and not tree.installation() else f"{self._prefix}/{node.install_dir}",
            dependencies=[str(each.module) for each in self._loaded_by(node)],
            library_path=modulefiles.facts_at(tree.root / module_file).library_path if tree else [],
        )

    def _left_out(self, nodes: Sequence[PlannedNode]) -> list[Module]:
        of_stacks = description.modules_of_stacks([node for node in nodes if node.stack], self._run.options)
        return [*of_stacks, *(self._module(node) for node in nodes if not node.stack)]

    def _may_exist(self, path: str) -> bool:
        """Run paths name every dependency's folder, so what can be looked up here is."""
        if node := self._owner_of(path):
            if node.id in self._packed or not self._is_available(node.id):
                return node.id not in self._packed
            return os.path.lexists(self._tree(node.id).root / on_disk(path.removeprefix(f"{self._prefix}/")))
        for stack in self._run.options.stack:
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

    def _add_modules(self) -> None:
        for name, text in sorted(self._texts.items()):
            self._writer.add_text(name, text, self._modes.get(name, 0o644))
        for name, target in sorted(self._links.items()):
            if not self._writer.holds(name):
                self._writer.add_link(name, target)
