"""All that shapes a build, as named inputs. Their digest is its key; their names tell why a key is new."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import cache
from pathlib import Path

from ebrig.builds.key import stacks
from ebrig.builds.resolve.shared_inputs import CPU_TARGET, HOST_CPU
from ebrig.builds.resolve.staging import StagedInputs
from ebrig.cache.builds import BuildCache
from ebrig.core import easybuild_options
from ebrig.core.files.hashing import short_digest, text_digest
from ebrig.core.host import cpu
from ebrig.core.plan import KeyedNode
from ebrig.core.request import TheirBuilds
from ebrig.core.text import at_most, plain_name
from ebrig.easybuild import arguments
from ebrig.easybuild.easyblocks import Easyblocks
from ebrig.easybuild.easyconfig import without_comments
from ebrig.easybuild.tasks import AgentTasks

EASYCONFIG, DERIVED = "the easyconfig", "what it resolves to"
_OPTARCH = "the option --optarch"
_NATIVE = re.compile(r"native|xHost")


class CacheKeys:
    def __init__(
        self, shared: Mapping[str, str], tasks: AgentTasks, stage: StagedInputs, easyblocks: Path
    ) -> None:
        self._shared, self._tasks, self._stage = shared, tasks, stage
        self._easyblocks = cache(lambda included: Easyblocks(easyblocks, included))

    def assign(self, nodes: Sequence[KeyedNode], theirs: TheirBuilds | None = None) -> list[KeyedNode]:
        """With `theirs`, the entries of that run serve too, though it named its CPU target in another way."""
        own = {
            node.id: stacks.inputs_of(node) if node.stack else dict(self._own_inputs(node)) for node in nodes
        }
        if not theirs or (theirs.optarch or "native") == self._shared[CPU_TARGET]:
            return self._keyed(nodes, own, self._shared)
        of_theirs = {CPU_TARGET: theirs.optarch or "native", HOST_CPU: theirs.microarch}
        # Arguments that only respell our own CPU target were not given to their builds.
        their_own = {name: {n: v for n, v in inputs.items() if n != _OPTARCH} for name, inputs in own.items()}
        as_theirs = self._keyed(nodes, their_own, {**self._shared, **of_theirs})
        # What is built on their entries is not what would be built on ours.
        ours = self._keyed(
            nodes, own, {**self._shared, "the reproduced CPU": " on ".join(of_theirs.values())}
        )
        return [
            node.replace(other_keys={twin.key: theirs.microarch, **twin.other_keys, **node.other_keys})
            for node, twin in zip(ours, as_theirs, strict=True)
        ]

    def _keyed(
        self, nodes: Iterable[KeyedNode], own: Mapping[str, dict[str, str]], shared: Mapping[str, str]
    ) -> list[KeyedNode]:
        """With an explicit CPU target, each entry of a graph may have been built on another CPU."""
        is_portable = not (self._tasks.qemu_model or is_native(shared))
        others = (
            [name for name in cpu.targets_within_reach() if name != shared[HOST_CPU]] if is_portable else []
        )
        as_dependency: dict[str, str] = {}
        keyed = []
        for node in nodes:
            needed = {f"the dependency {name}": as_dependency[name] for name in node.dependencies}
            inputs = own[node.id] if node.stack else {**shared, **own[node.id], **needed}
            digest = _digest_for_any_cpu(inputs)
            keys = {_key(node, digest, each): each for each in [shared[HOST_CPU], *others]}
            del keys[key := next(iter(keys))]
            as_dependency[node.id] = digest[:24] if is_portable else key
            keyed.append(node.replace(inputs=inputs, key=key, other_keys=keys))
        return keyed

    def _own_inputs(self, node: KeyedNode) -> Iterator[tuple[str, str]]:
        easyconfig = self._stage.on_host(node.path)
        yield EASYCONFIG, short_digest(without_comments(easyconfig.read_bytes())) if easyconfig else node.path
        # Planning ran easyconfigs, so one of them could have lied about another.
        planned = [
            node.module,
            node.module_file,
            node.install_dir,
            node.hidden,
            node.checksums,
            node.easyblocks,
        ]
        yield DERIVED, short_digest(json.dumps([*planned, [file.name for file in node.files]]))
        for file in node.files:
            digests = dict.fromkeys(map(self._stage.content_digest, self._stage.copies_of(node, file)))
            # The easyconfig stands for a file that matches its checksum, whether or not that is at hand.
            if unpinned := [digest for digest in digests if digest not in node.checksums]:
                yield (
                    f"the {'patch' if file.is_patch else 'source'} {file.name}",
                    short_digest(*unpinned),
                )
        yield from self._options(node)
        for module in node.external_modules:
            # From the image or a mount, it is in the key already.
            paths = [
                root / f"{module}{end}" for root in self._tasks.stack_module_paths for end in (".lua", "")
            ]
            if found := next(filter(Path.is_file, paths), None):
                yield f"the external module {module}", self._stage.content_digest(found)[:32]
        if variables := self._tasks.own_variables_of(node):
            yield "the option --requested-env", short_digest(*variables)
        if node.requested and self._tasks.options.slurm_env:
            yield "the option --slurm-env", "given"
        if self._tasks.gpus_for(node):
            yield "the GPUs", self._tasks.gpus.vendor if self._tasks.gpus else ""
        if node.derived_image:
            yield (
                "the set of OS packages",
                short_digest(json.dumps(node.derived_image.packages, sort_keys=True)),
            )

    def _options(self, node: KeyedNode) -> Iterator[tuple[str, str]]:
        given: dict[str, list[str]] = {}
        for argument in arguments.parse(node.arguments):
            files = [self._stage.on_host(path) for path in str(argument.value).split(",")]
            if argument.name == "include-easyblocks" and all(files):
                used = self._easyblocks(tuple(files)).included_that(node.easyblocks)
                yield from (
                    (f"the easyblock {path.name}", self._stage.content_digest(path)[:32]) for path in used
                )
            elif argument.name in arguments.FILE_OPTIONS and all(files):
                digests = [self._stage.content_digest(path) for path in files if path]
                given.setdefault(argument.name, []).append(short_digest(*digests))
            elif not easybuild_options.is_harmless(argument.name):
                given.setdefault(argument.name, []).append(argument.value or argument.flag)
        yield from ((f"the option --{name}", " ".join(values)) for name, values in given.items())


def is_native(inputs: Mapping[str, str]) -> bool:
    return bool(_NATIVE.search(inputs[CPU_TARGET]))


def as_built_on(node: KeyedNode, builder: str) -> KeyedNode:
    """For a CPU other than the one that it was planned for."""
    key = _key(node, _digest_for_any_cpu(node.inputs), builder)
    return node.replace(inputs=node.inputs | {HOST_CPU: builder}, key=key)


def _digest_for_any_cpu(inputs: Mapping[str, str]) -> str:
    return text_digest(json.dumps({**inputs, HOST_CPU: None}, sort_keys=True))


def _key(node: KeyedNode, digest: str, builder: str) -> str:
    name = plain_name(node.module or node.easyconfig).replace("_", "-")
    return f"{name}-{text_digest(digest, builder)[:24]}"


def why_not_cached(node: KeyedNode, builds: BuildCache) -> str:
    if builds.entry(node.key).folder.exists():
        return "its entry is damaged"
    records = [entry.record for entry in builds.earlier(node) if entry.record]
    if not records:
        return "never built, or pruned"
    newest_first = sorted(records, key=lambda record: record.created, reverse=True)
    fewest = min((list(changes(record.inputs, node.inputs)) for record in newest_first), key=len)
    return "; ".join(at_most(4, fewest))


def changes(old: dict[str, str], new: dict[str, str]) -> Iterable[str]:
    names = [name for name in old | new if old.get(name) != new.get(name)]
    for name in [name for name in names if name != DERIVED] or names:
        if name not in old or name not in new:
            yield f"{name} {'is new' if name in new else 'is gone'}"
        elif re.search(r"[0-9a-f]{24}$", new[name]):
            yield f"{name} changed"
        else:
            yield f"{name} changed from {old[name]} to {new[name]}"
