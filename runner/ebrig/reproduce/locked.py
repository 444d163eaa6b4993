"""What `reproduce` takes from a lock, and what it leaves for the user to give."""

import shlex
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path

from ebrig.builds.lock.inputs import EASYCONFIGS
from ebrig.cache.plans import REPLAYS
from ebrig.core.errors import UsageError
from ebrig.core.files.hashing import short_digest
from ebrig.core.files.publishing import locked, publishing, sharing
from ebrig.core.lock import Lock, Pins
from ebrig.core.report import (
    Build,
    BuildStatus,
    EasyBuildInfo,
    Finding,
    Gpu,
    ImageInfo,
    Report,
    Status,
    System,
)
from ebrig.core.request import Options

_STATUSES: dict[str | None, BuildStatus] = {"passed": "built", "failed": "failed", "stopped": "stopped"}
_VENDORS = {"nvidia": "NVIDIA", "amd": "AMD"}


def as_report(lock: Lock) -> Report:
    builds = [
        Build(
            status=_STATUSES.get(each.result, "skipped"),
            **each.model_dump(include={"easyconfig", "module", "requested"}),
        )
        for each in lock.builds
    ]
    results = {each.result for each in lock.builds}
    status: Status = "failed" if "failed" in results else "interrupted" if None in results else "success"
    vendor, image = _VENDORS.get(lock.hardware.gpus or ""), lock.image
    return Report(
        status="partial" if status == "success" and "stopped" in results else status,
        succeeded=None,
        total=None,
        system=System(
            **lock.system.model_dump(exclude={"os"}),
            microarch=lock.hardware.microarch,
            gpus=[Gpu(count=1, vendor=vendor, model=f"{vendor} GPU")] if vendor else [],
        ),
        easybuild=EasyBuildInfo(**dict(lock.easybuild), optarch=lock.hardware.optarch),
        builds=builds,
        image=ImageInfo(
            os=lock.system.os,
            reference="",
            digest="",
            base=image.base,
            recipe_sha256=None,
            packages=image.packages,
        ),
    )


def laid_out(lock: Lock, cache: Path) -> Path:
    """A folder with the lock's files."""
    folder = cache / REPLAYS / short_digest(lock.model_dump_json(include={"files"}))
    try:
        with sharing(cache), locked(folder, lambda: None):
            if not folder.is_dir():
                with publishing(folder) as draft:
                    for name, file in lock.files.items():
                        (draft / name).parent.mkdir(parents=True, exist_ok=True)
                        (draft / name).write_bytes(file.content)
                        (draft / name).chmod(draft.stat().st_mode & (0o777 if file.executable else 0o666))
            with suppress(PermissionError):
                folder.touch()  # against pruning
    except (FileExistsError, NotADirectoryError, IsADirectoryError):
        raise UsageError("The lock is damaged: one name is both a file and a folder.") from None
    return folder


def searched_folders(folder: Path) -> list[Path]:
    return sorted(folder.glob(f"{EASYCONFIGS}*"), key=lambda path: (len(path.name), path.name))


def pins(lock: Lock, options: Options, has_other_easyconfigs: bool) -> Pins:
    """None holds for what the user has replaced."""
    system, builds = (
        lock.system,
        [each for each in lock.builds if not (each.requested and has_other_easyconfigs)],
    )
    sources = {each.module: each.sources for each in builds if each.module and each.sources}
    if (options.os, options.arch, set(options.packages)) != (
        system.os,
        system.arch,
        set(lock.settings.packages),
    ):
        return Pins(sources=sources)
    derived = {name: version for each in lock.builds for name, version in each.os_packages.items()}
    return Pins(image=lock.image, os_packages=derived, sources=sources)


def lacking(lock: Lock, options: Options, theirs: Options | None) -> Iterator[tuple[str, list[str]]]:
    """What their build had of its host and ours has not, each with the option that would give it.

    `theirs` are the options of their run, which tell where it was on that host.
    """
    sources = {each.target: str(each.source) for each in theirs.mount} if theirs else {}
    for target, mount in lock.mounts.items():
        if all(each.target != target for each in options.mount):
            yield (
                f"the mount {target}",
                ["--mount", f"{sources.get(target, 'DIR')}:{target}" + ":rw" * mount.writable],
            )
    for stack in lock.settings.stack:
        if Path(stack) not in options.stack:
            yield f"the stack {stack}", ["--stack", stack]
    given = {entry.partition("=")[0] for entry in options.env}
    for name in lock.settings.env:
        if "=" not in name and name not in given:
            yield f"the variable {name}", ["--env", name]
    if (option := lock.image.made_from) in ("image", "recipe") and not getattr(options, option):
        yield (
            f"the {option} {lock.image.base}",
            [f"--{option}", str(getattr(theirs, option, None) or lock.image.base)],
        )


def findings(lock: Lock, options: Options, theirs: Options | None) -> Iterator[Finding]:
    if needed := dict(lacking(lock, options, theirs)):
        words = shlex.join(word for option in needed.values() for word in option)
        yield Finding(
            kind="lock",
            message=f"Their build had {', '.join(needed)}. ebrig gives a build nothing of this host unasked.",
            advice=f"If you have the same, and the build may read it, add: {words}",
        )
    if masked := [name for name, file in lock.files.items() if file.masked]:
        message = "Asterisks stand for a secret in some of their files."
        advice = "If the build needs it, give your own file after --."
        yield Finding(kind="lock", message=message, evidence=masked, advice=advice)
