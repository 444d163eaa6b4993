"""From the actions of a run to its lock. It gets no time, no secret, and no name of this host."""

import itertools
import math
import os
import re
from collections.abc import Iterator, Mapping
from pathlib import PurePosixPath

from ebrig.builds import unkeyed
from ebrig.builds.actions import action
from ebrig.builds.resolve.provenance import Provenance
from ebrig.builds.resolve.staging import CHECKSUMS_FILE
from ebrig.builds.resolve.step import Target
from ebrig.core.host import machine
from ebrig.core.lock import (
    Lock,
    LockedBuild,
    LockedEasyBuild,
    LockedFile,
    LockedHardware,
    LockedMount,
    LockedSettings,
    LockedSystem,
)
from ebrig.core.masking import Secrets
from ebrig.core.plan import Input, KeyedNode, KeyedPlan
from ebrig.core.request import Options
from ebrig.core.secrets import secrets_in
from ebrig.core.text import plain_name
from ebrig.easybuild import arguments, layout
from ebrig.images import locking
from ebrig.images.recipe import Recipe

EASYCONFIGS = "easyconfigs"  # the folders of easyconfigs and patches start with this
_LITERAL = re.compile(r"[\w.~+/=-]+")  # unlike a placeholder such as {token}
_LARGEST_PATCH = 4 << 20  # a larger one counts as a source


def lock_of(plan: KeyedPlan, target: Target, known: Provenance, secrets: Secrets) -> Lock:
    assert known.source
    facts, release, options = target.tasks.facts, target.release, known.request.options
    nodes = sorted(plan.nodes, key=lambda node: node.id)
    files = _Files(target, secrets, nodes)
    builds = [_build(node, files, facts.packages) for node in nodes]
    parts = [node.inputs for node in nodes if not node.stack]
    native = next((each[action.HOST_CPU] for each in parts if action.is_native(each)), None)
    return Lock(
        system=LockedSystem(
            os=known.source.name if isinstance(known.source, Recipe) else None,
            **facts.model_dump(include={"os_name", "os_version", "arch", "glibc", "gcc", "python"}),
        ),
        easybuild=LockedEasyBuild(
            version=release.version, commits=list(release.commits), sha256=release.sha256
        ),
        hardware=LockedHardware(
            optarch=known.optarch,
            microarch=(known.cpu and known.cpu.emulated_target) or native if native else None,
            gpus=next((each[action.GPUS] for each in parts if action.GPUS in each), None),
        ),
        settings=_settings(options, target.tasks.variables),
        mounts={
            each.target: LockedMount(digest=target.mounts[each.target].digest, writable=each.writable)
            for each in sorted(options.mount, key=lambda mount: mount.target)
        },
        image=locking.locked(known.source, target.agent.image, facts.packages),
        builds=builds,
        files=dict(sorted(files.by_name.items())),
    )


def _settings(options: Options, passed: Mapping[str, str]) -> LockedSettings:
    # A variable that is an option of EasyBuild's is among the arguments.
    variables = {name: entry for entry in options.env if (name := entry.partition("=")[0]) in passed}
    return LockedSettings(
        prefix=options.prefix,
        compile_for=options.compile_for,
        packages=sorted(set(options.packages)),
        env=[variables[name] for name in sorted(variables) if name.lower() not in machine.PROXY_VARIABLES],
        requested_env=list(options.requested_env),
        not_secret=sorted(set(options.not_secret)),
        stack=list(map(str, options.stack)),
        stack_module_path=list(options.stack_module_path) if options.stack else [],
    )


def _build(node: KeyedNode, files: "_Files", packages: Mapping[str, str]) -> LockedBuild:
    easyconfig, patches, sources = files.add_those_of(node)
    words, option_files = [], []
    for argument in _arguments(node):
        if argument.name in arguments.FILE_OPTIONS:
            groups = list(filter(None, map(files.add_of_option, str(argument.value).split(","))))
            option_files += [name for group in groups for name in group if not name.startswith("/")]
            words += [f"{argument.flag}={','.join(group[0] for group in groups)}"] * bool(groups)
        else:
            words.append(str(argument))
    derived = node.derived_image.packages if node.derived_image else {}
    stack_digests = {name: node.needs[name] for name in sorted(node.external_modules) if name in node.needs}
    return LockedBuild(
        easyconfig=node.easyconfig,
        module=node.module,
        requested=node.requested,
        file=easyconfig,
        patches=patches,
        option_files=option_files,
        arguments=words,
        dependencies=sorted(node.dependencies),
        sources=sources,
        os_packages={name: derived[name] for name in sorted(derived) if derived[name] != packages.get(name)},
        stack=node.stack,
        stack_digests={node.id: node.inputs["its installation"]} if node.stack else stack_digests,
        installation=node.install_dir,
    )


def _arguments(node: KeyedNode) -> list[arguments.Argument]:
    """A requested build's are those from which its dependencies' follow."""
    given = arguments.parse(node.arguments)
    if node.requested:
        for_gpus = [each for each in given if each.name in arguments.FOR_GPUS]
        given = [*arguments.parse([*node.asked_with, *["--hidden"] * node.hidden]), *for_gpus]
    last = {
        each: position
        for position, each in enumerate(given)
        if unkeyed.is_keyed_option(each.name, each.value)
    }
    return sorted(last, key=lambda each: (each.name, last[each]))


class _Files:
    """The texts of a run, named so that a folder with these names builds it again."""

    def __init__(self, target: Target, secrets: Secrets, nodes: list[KeyedNode]) -> None:
        self.by_name: dict[str, LockedFile] = {}
        self._target, self._secrets = target, secrets
        self._places = {each.source: place for node in nodes for place, each in node.own_files.items()}
        self._of_options: dict[str, list[str]] = {}

    def add_those_of(self, node: KeyedNode) -> tuple[str | None, list[str], dict[str, str]]:
        """Returns the names of its easyconfig and its patches, and the checksums of its other files."""
        texts, sources, easyconfig = {}, {}, None
        software = plain_name(node.software or node.name)
        for place, each in sorted(node.own_files.items()):
            name = place.removeprefix(f"{layout.SOURCES}/")
            if each.kind == "easyconfig" and (file := self._read(each.source)):
                # EasyBuild finds a dependency only under its usual name.
                own = node.easyconfig if node.requested else node.usual_name or node.easyconfig
                texts[easyconfig := f"{software}/{PurePosixPath(own).name}"] = file
            elif name != place and (
                file := self._read(each.source, _LARGEST_PATCH) if _is_a_text(each) else None
            ):
                texts[f"{software}/{name.removeprefix(f'{node.software}/')}"] = file
            elif name != place:
                sources[name] = each.digest.removesuffix("*")
        folder = self._add(EASYCONFIGS, texts)
        patches = [f"{folder}/{name}" for name in texts if name != easyconfig]
        return easyconfig and f"{folder}/{easyconfig}", patches, sources

    def add_of_option(self, path: str) -> list[str]:
        """Returns its name, and those of the modules that it imports. None if no build uses it."""
        if not path.startswith(f"{layout.INPUTS}/"):
            return [path]  # it is in a mount
        if path in self._places and path not in self._of_options:
            paths = [path, *self._target.stage.helpers_of(path)]
            texts = {
                self._places[each]: file for each in paths if (file := self._read(each, is_of_option=True))
            }
            folder = self._add("options", texts)
            self._of_options[path] = [f"{folder}/{name}" for name in texts]
        return self._of_options.get(path, [])

    def _add(self, top: str, texts: Mapping[str, LockedFile]) -> str:
        """Into the first folder that has no other file under one of their names."""
        for folder in _numbered(top):
            named = {f"{folder}/{name}": file for name, file in texts.items()}
            if all(self.by_name.get(name, file) == file for name, file in named.items()):
                break
        self.by_name |= named
        return folder

    def _read(
        self, source: str | None, most_bytes: float = math.inf, is_of_option: bool = False
    ) -> LockedFile | None:
        if not source or not (path := self._target.stage.on_host(source)):
            return None
        if (status := path.stat()).st_size > most_bytes:
            return None
        masked = self._secrets.mask_secrets(content := path.read_bytes())
        masked = Secrets(_credentials_in(os.fsdecode(masked), is_of_option)).mask(masked)
        is_executable = bool(status.st_mode & 0o100) and not source.endswith(".eb")
        return LockedFile.of(masked, executable=is_executable, masked=masked != content)


def _credentials_in(text: str, is_of_option: bool) -> Iterator[str]:
    """Those that no build has been seen to use. In an easyconfig, a key in an address is usually public."""
    may_have_any = is_of_option or re.search(r"://[^/\s]*@", text)
    for found in filter(None, map(_LITERAL.match, secrets_in(text) if may_have_any else [])):
        is_a_token = re.search(r"\d", found[0]) and (is_of_option or f"{found[0]}@" in text)
        if is_a_token or f":{found[0]}@" in text:
            yield found[0]


def _is_a_text(file: Input) -> bool:
    return file.kind == "patch" or file.name == CHECKSUMS_FILE


def _numbered(name: str) -> Iterator[str]:
    return itertools.chain([name], (f"{name}-{number}" for number in itertools.count(2)))
