"""The files of the user's, and of EasyBuild's, that each build gets. It sees no other."""

import glob
import hashlib
import os
import tarfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path, PurePosixPath

from ebrig.builds.resolve.source_search import stays_inside
from ebrig.builds.resolve.staging import CHECKSUMS_FILE, FoundFile, StagedInputs
from ebrig.cache.sources import SourceCache
from ebrig.core.files.contents import SMALL_BYTES, content_digest
from ebrig.core.files.hashing import file_digest, text_digest
from ebrig.core.lock import Pins
from ebrig.core.plan import UNKNOWN, Input, InputKind, NamedFile, PlannedNode
from ebrig.core.request import Options
from ebrig.core.settings import cache_directory
from ebrig.core.text import plain_name
from ebrig.easybuild import arguments, layout
from ebrig.easybuild.easyblocks import Easyblocks
from ebrig.easybuild.easyconfig import code_digest

_KINDS: dict[str, InputKind] = {"hooks": "hooks", "include-easyblocks": "easyblock"}
_TOOLCHAIN_COMPONENTS = ("compiler", "fft", "linalg", "mpi")
_Files = dict[str, Input]


class OwnFiles:
    def __init__(
        self, stage: StagedInputs, options: Options, pins: Pins, easyblocks: Path, tick: Callable[[], None]
    ) -> None:
        self._stage, self._options, self._pins = stage, options, pins
        self.digest = cache(lambda path: content_digest(path, cache_directory(options), tick))
        self.namesakes: dict[Path, list[Path]] = {}  # for each file that is taken, those that are not
        self._easyblocks = cache(lambda included, hooks: Easyblocks(easyblocks, included, hooks))
        self._option_files = cache(self._files_by_option)
        self._kept = SourceCache(cache_directory(options))
        self._code = cache(self._code_input)

    def of(self, node: PlannedNode) -> PlannedNode:
        if not (easyconfig := self._stage.on_host(node.path)):
            return node
        self._stage.note_use(node.path)
        digest = code_digest(easyconfig.read_bytes())
        own = Input(kind="easyconfig", name=node.easyconfig, digest=digest, source=node.path)
        files = {f"easyconfig/{plain_name(node.usual_name or node.easyconfig)}": own}
        listed = NamedFile(name=CHECKSUMS_FILE, software=node.software, is_patch=False, is_certain=False)
        late = self._kept.late_files(node) if self._options.sources else []
        for file in filter(stays_inside, dict.fromkeys([*node.files, *late, listed])):
            if place_of(file) not in files and (named := self._named(node, file)):
                files[place_of(file)] = named
        by_option = dict(self._option_files(tuple(node.arguments)))
        withheld = self._unused_easyblocks(node, by_option)
        for option, paths in by_option.items():
            files |= self._of_option(option, [path for path in paths if path not in withheld])
        names = [PurePosixPath(path).stem for path in withheld if path.startswith(layout.INPUTS)]
        return node.replace(own_files=files, withheld_easyblocks=names)

    def _named(self, node: PlannedNode, file: NamedFile) -> Input | None:
        if not (found := self._stage.search(node.path, file)):
            return as_input(file, file.pin or UNKNOWN) if file.is_certain else None
        if locked := locked_checksum(self._pins, node, file):
            found = [each for each in found if self.digest(each.path) == locked][:1] or found
        others = [each.path for each in found[1:] if not self._stage.is_shipped(each.path)]
        if others and file.name != CHECKSUMS_FILE:
            self.namesakes[found[0].path] = others
        source = self._stage.take(found[0], file.is_patch)
        if _is_vouched_for(found[0], file) and "--ignore-checksums" not in node.arguments:
            return as_input(file, str(file.pin)).replace(source=source)
        staged = self._stage.on_host(source) or found[0].path
        return at_hand(file, staged, self.digest(staged)).replace(source=source)

    def _files_by_option(self, words: tuple[str, ...]) -> dict[str, list[str]]:
        given = [each for each in arguments.parse(words) if each.name in arguments.FILE_OPTIONS]
        # EasyBuild reads only the last of an option.
        return {
            each.name: [p for path in str(each.value).split(",") for p in self._expanded(path)]
            for each in given
        }

    def _expanded(self, path: str) -> Iterator[str]:
        """A pattern within a mount is left to EasyBuild."""
        if self._stage.on_host(path):
            yield path
            return
        for mount in (mount for mount in self._options.mount if path.startswith(f"{mount.target}/")):
            matches = sorted(glob.glob(path.removeprefix(f"{mount.target}/"), root_dir=mount.source))
            yield from filter(self._stage.on_host, (f"{mount.target}/{match}" for match in matches))

    def _unused_easyblocks(self, node: PlannedNode, by_option: dict[str, list[str]]) -> list[str]:
        if not (included := by_option.get("include-easyblocks")):
            return []
        hooks = [
            each for path in by_option.get("hooks", []) for each in [path, *self._stage.helpers_of(path)]
        ]
        on_host = tuple(map(self._stage.on_host, included))
        used = self._easyblocks(on_host, tuple(map(self._stage.on_host, hooks))).included_that(
            node.easyblocks
        )
        return [path for path, file in zip(included, on_host, strict=True) if file not in used]

    def _of_option(self, option: str, paths: Sequence[str]) -> _Files:
        files: _Files = {}
        for number, path in enumerate(map(PurePosixPath, paths)):
            is_component = option == "include-toolchains" and path.parent.name in _TOOLCHAIN_COMPONENTS
            folder = f"{option}/{path.parent.name}" if is_component else option
            group = {
                str(PurePosixPath(each).relative_to(path.parent)): self._code(
                    _KINDS.get(option, "option file"), each
                )
                for each in [str(path), *self._stage.helpers_of(str(path))]
            }
            if any(files.get(f"{folder}/{name}", each) != each for name, each in group.items()):
                folder = f"{option}-{number}/{folder}"
            files |= {f"{folder}/{name}": each for name, each in group.items()}
        return files

    def _code_input(self, kind: InputKind, source: str) -> Input:
        path = self._stage.on_host(source)
        assert path
        digest = code_digest(path.read_bytes()) if path.suffix == ".py" else file_digest(path)
        return Input(kind=kind, name=path.name, digest=digest, source=source)


def place_of(file: NamedFile) -> str:
    return f"{layout.SOURCES}/{file.software}/{'extensions/' * file.is_of_extension}{file.name}"


def locked_checksum(pins: Pins, node: PlannedNode, file: NamedFile) -> str | None:
    """For a file without a checksum, as EasyBuild verifies the others. A commit says nothing of a file."""
    locked = pins.sources.get(str(node.module), {}).get(place_of(file).removeprefix(f"{layout.SOURCES}/"))
    return None if file.checksums or locked in (UNKNOWN, file.commit) else locked


def as_input(file: NamedFile, digest: str) -> Input:
    kind: InputKind = "patch" if file.is_patch else "file" if file.is_guess else "source"
    return Input(kind=kind, name=file.name, digest=digest)


def at_hand(file: NamedFile, path: Path, sha256: str) -> Input:
    """One that matches its checksum has the same digest as if it were yet to be downloaded."""
    digest = sha256 + "*" * bool(path.stat().st_mode & 0o100)
    if sha256 in file.checksums:
        digest = file.checksums[0]
    elif file.is_from_git and not file.checksums:
        with suppress(tarfile.TarError, EOFError, OSError):
            digest = _digest_of_members(path)
    return as_input(file, digest).replace(sha256=sha256)


def _is_vouched_for(found: FoundFile, file: NamedFile) -> bool:
    """A folder of sources may be very large, and EasyBuild verifies the file before it uses it."""
    return bool(found.is_in_sources and file.checksums) and os.path.getsize(found.path) >= SMALL_BYTES


def _digest_of_members(archive: Path) -> str:
    """Each clone of a tag is packed into other bytes."""
    members = []
    with tarfile.open(archive) as tar:
        for member in (member for member in tar if ".git" not in member.name.split("/")):
            content = tar.extractfile(member) if member.isfile() else None
            digest = hashlib.file_digest(content, "sha256").hexdigest() if content else member.linkname  # type: ignore[call-overload]
            members.append(f"{member.name} {member.mode & 0o100} {digest}")
    return text_digest(*sorted(members))
