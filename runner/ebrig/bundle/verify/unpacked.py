"""A bundle in a scratch folder, ready to be mounted at its prefix with the stacks that it builds on."""

import os
import posixpath
import shutil
from collections.abc import Callable, Sequence
from pathlib import Path

from ebrig.bundle import elf
from ebrig.bundle.archive.reader import Bundle
from ebrig.bundle.linking import Linker
from ebrig.bundle.manifest import OWN_NAMES, Module, Software, lies_in, on_disk
from ebrig.bundle.unpacking import unpack
from ebrig.bundle.verify import libraries
from ebrig.bundle.verify.compatibility import has_module
from ebrig.bundle.verify.qemu import Emulator
from ebrig.bundle.verify.subject import Mountable
from ebrig.core.container import Mount
from ebrig.core.files.trees import reached_without_links


class UnpackedBundle(Mountable):
    def __init__(
        self, bundle: Bundle, folder: Path, stacks: Sequence[Path], tick: Callable[[], None]
    ) -> None:
        super().__init__(manifest := bundle.manifest)
        self.name, self.folder, self._is_wrapped = bundle.name, folder, False
        prefix = manifest.needs.prefix
        unpack(bundle, folder, tick)
        # The files are read again, rather than the manifest believed.
        self.elves, self.foreign = {}, []
        for path in manifest.files:
            tick()
            facts = elf.of_file(folder / on_disk(path))
            if facts and facts.arch == manifest.needs.arch:
                self.elves[path] = facts
            elif facts:
                self.foreign.append(path)
        recorded = {place for use in manifest.needs.libraries for place in use.places}
        linker = Linker(prefix, manifest, self.elves, recorded.__contains__)
        self._uses = libraries.by_installation(
            linker.uses([*manifest.left_out, *manifest.software]), manifest
        )
        self.outside_links = linker.outside_links()

        # A stack may have been built under the name that its links lead to.
        places = dict.fromkeys(place for stack in stacks for place in (stack, stack.resolve()))
        own_paths = [place for place in places if not lies_in(prefix, [str(place)])]
        self.mounts = [Mount(folder, prefix)]
        self.mounts += [Mount(place, str(place)) for place in own_paths if self._make_room(str(place))]
        self.provided = {each.module for each in manifest.left_out if self._provide(each, stacks, own_paths)}

    def emulating(self, software: Software, emulator: Emulator, scratch: Path) -> list[Mount]:
        """Each stays in its folder, under another name, since it may look for libraries from there."""
        for number, name in enumerate(() if self._is_wrapped else self.programs):
            hidden = posixpath.join(posixpath.dirname(name), f"{OWN_NAMES}-{number}")
            (path := self.folder / on_disk(name)).rename(self.folder / on_disk(hidden))
            emulator.write_wrapper(path, number, f"{self.manifest.needs.prefix}/{hidden}")
        self._is_wrapped = True
        return []

    def _provide(self, module: Module, stacks: Sequence[Path], own_paths: Sequence[Path]) -> bool:
        """What belongs in the prefix may come from any stack, such as one that was staged."""
        if lies_in(module.module_file, map(str, own_paths)):
            return has_module(Path(on_disk(module.module_file)))
        relative = on_disk(self.manifest.relative(module.module_file))
        stack = next(
            (each for each in stacks if not relative.startswith("/") and has_module(each / relative)), None
        )
        if not stack or not self._make_room(posixpath.dirname(module.module_file)):
            return False
        for path in (stack / relative).parent.iterdir():
            if path.is_file() and not os.path.lexists(copy := (self.folder / relative).with_name(path.name)):
                shutil.copyfile(path, copy)
        place = module.installation or ""
        installation = on_disk(self.manifest.relative(place))
        is_taken = any(mount.target == place for mount in self.mounts) or installation.startswith("/")
        if place and not is_taken and (stack / installation).is_dir() and self._make_room(place):
            self.mounts.append(Mount(stack / installation, place))
        return True

    def _make_room(self, path: str) -> bool:
        """No engine can make a mount point within a read-only mount."""
        relative = on_disk(self.manifest.relative(path))
        if relative.startswith("/"):
            return True
        is_free = reached_without_links(self.folder, relative) and not (self.folder / relative).is_file()
        if is_free:
            (self.folder / relative).mkdir(parents=True, exist_ok=True)
        return is_free
