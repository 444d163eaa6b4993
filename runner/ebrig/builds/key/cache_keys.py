"""All that shapes a build, as named inputs. Their digest is its key; their names tell why a key is new."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from pathlib import Path

from ebrig.builds.key import stacks
from ebrig.builds.resolve.staging import StagedInputs
from ebrig.cache.builds import BuildCache
from ebrig.core import easybuild_options
from ebrig.core.files.hashing import short_digest, text_digest
from ebrig.core.plan import KeyedNode
from ebrig.core.text import at_most, plain_name
from ebrig.easybuild import arguments
from ebrig.easybuild.easyblocks import Easyblocks
from ebrig.easybuild.tasks import AgentTasks

_DERIVED = "what it resolves to"


class CacheKeys:
    def __init__(
        self, shared: Mapping[str, str], tasks: AgentTasks, stage: StagedInputs, easyblocks: Path
    ) -> None:
        self._shared, self._tasks, self._stage = shared, tasks, stage
        self._easyblocks = cache(lambda included: Easyblocks(easyblocks, included))

    def assign(self, nodes: Iterable[KeyedNode]) -> list[KeyedNode]:
        keyed: dict[str, KeyedNode] = {}
        for node in nodes:
            if node.stack:
                inputs = stacks.inputs_of(node)
            else:
                inputs = {**self._shared, **dict(self._own_inputs(node))}
                inputs |= {f"the dependency {name}": keyed[name].key for name in node.dependencies}
            name = plain_name(node.module or node.easyconfig).replace("_", "-")
            digest = text_digest(json.dumps(inputs, sort_keys=True))
            keyed[node.id] = node.replace(inputs=inputs, key=f"{name}-{digest[:24]}")
        return list(keyed.values())

    def _own_inputs(self, node: KeyedNode) -> Iterator[tuple[str, str]]:
        easyconfig = self._stage.on_host(node.path)
        yield "the easyconfig", self._stage.content_digest(easyconfig)[:32] if easyconfig else node.path
        # Planning ran easyconfigs, so one of them could have lied about another.
        planned = [
            node.module,
            node.module_file,
            node.install_dir,
            node.hidden,
            node.checksums,
            node.easyblocks,
        ]
        yield _DERIVED, short_digest(json.dumps([*planned, [file.name for file in node.files]]))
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


def why_not_cached(node: KeyedNode, builds: BuildCache) -> str:
    if builds.entry(node.key).folder.exists():
        return "its entry is damaged"
    records = [entry.record for entry in builds.earlier(node) if entry.record]
    if not records:
        return "never built, or pruned"
    newest_first = sorted(records, key=lambda record: record.created, reverse=True)
    changes = min((list(_changes(record.inputs, node.inputs)) for record in newest_first), key=len)
    return "; ".join(at_most(4, changes))


def _changes(old: dict[str, str], new: dict[str, str]) -> Iterable[str]:
    names = [name for name in old | new if old.get(name) != new.get(name)]
    for name in [name for name in names if name != _DERIVED] or names:
        if name not in old or name not in new:
            yield f"{name} {'is new' if name in new else 'is gone'}"
        elif re.search(r"[0-9a-f]{24}$", new[name]):
            yield f"{name} changed"
        else:
            yield f"{name} changed from {old[name]} to {new[name]}"
