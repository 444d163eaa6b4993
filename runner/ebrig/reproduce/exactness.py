"""The rows of the fidelity table that only a lock can fill: where the inputs of two runs are not the same."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from ebrig.core.files.hashing import short_digest
from ebrig.core.lock import Lock, by_name
from ebrig.core.request import Options
from ebrig.core.text import at_most
from ebrig.reproduce.result import Aspect

_MOST_NAMED = 8
_SHA256_LENGTH = 64  # of a source from git, a lock may have only the commit
_Table = Mapping[str, str | None]


def aspects(theirs: Lock, ours: Lock | None, options: Options) -> Iterator[Aspect]:
    """Before our run has its lock, it is known only what the options do not give."""
    given = {
        "mounts": [each.target for each in options.mount],
        "stacks": list(map(str, options.stack)),
        "variables": [entry.partition("=")[0] for entry in options.env],
    }
    wanted = {
        "mounts": list(theirs.mounts),
        "stacks": theirs.settings.stack,
        "variables": list(_variables(theirs)),
    }
    for aspect, view in OF_A_LOCK.items():
        old, new = view(theirs), view(ours) if ours else {}
        if ours and (old or new):
            yield _compared(aspect, old, new)
        elif lacking := [name for name in wanted.get(aspect, []) if name not in given[aspect]]:
            yield Aspect(aspect, _summary(old), "not given", "different", _listed(lacking))
        elif old:
            yield Aspect(aspect, _summary(old), None, "unknown", "compared after the build")


def _compared(aspect: str, old: _Table, new: _Table) -> Aspect:
    names = sorted({*old, *new})
    changed = [name for name in names if name not in old or name not in new]
    changed += [name for name in names if old.get(name) and new.get(name) and old[name] != new[name]]
    if changed:
        notes = [f"{name} ({_shown(old, name)}, here {_shown(new, name)})" for name in sorted(changed)]
        return Aspect(aspect, _summary(old), _summary(new), "different", _listed(notes))
    if unknown := [name for name in names if not (old[name] and new[name])]:
        return Aspect(aspect, _summary(old), _summary(new), "unknown", f"not in a lock: {_listed(unknown)}")
    return Aspect(aspect, _summary(old), _summary(new), "same")


def _shown(table: _Table, name: str) -> str:
    return (table[name] or "unknown")[:32] if name in table else "absent"


def _summary(table: _Table) -> str:
    return next(iter(table)) if len(table) == 1 else f"{len(table)} of them" if table else "none"


def _listed(names: list[str]) -> str:
    return ", ".join(at_most(_MOST_NAMED, names))


def _base(lock: Lock) -> _Table:
    return {} if lock.image.made_from == "bootstrap" else {"its digest": lock.image.base_digest}


def _packages(lock: Lock) -> _Table:
    return lock.image.packages | {
        name: each.os_packages[name] for each in lock.builds for name in each.os_packages
    }


def _files(lock: Lock) -> _Table:
    """By their own names, as the same file may lie in another of a lock's folders."""
    digests: dict[str, set[str]] = {}
    for name, file in lock.files.items():
        digests.setdefault(Path(name).name, set()).add(short_digest(file.model_dump_json(exclude={"masked"})))
    return {name: short_digest(*sorted(each))[:12] for name, each in digests.items()}


def _sources(lock: Lock) -> _Table:
    return {
        f"{Path(name).name} of {module}": digest if len(digest) >= _SHA256_LENGTH else None
        for module, build in by_name(lock.builds).items()
        for name, digest in build.sources.items()
        if not build.stack
    }


def _variables(lock: Lock) -> _Table:
    entries = (entry.partition("=") for entry in lock.settings.env)
    return {name: repr(value) if equals else None for name, equals, value in entries}


OF_A_LOCK: dict[str, Callable[[Lock], _Table]] = {
    "base image": _base,
    "os packages": _packages,
    "easybuild code": lambda lock: {"its digest": lock.easybuild.sha256},
    "files": _files,
    "sources": _sources,
    "variables": _variables,
    "mounts": lambda lock: {target: mount.digest for target, mount in lock.mounts.items()},
    "stacks": lambda lock: {
        name: each.stack_digests[name] for each in lock.builds for name in each.stack_digests
    },
}
