"""What shapes every build of a run. Each input has a name, so that `plan` can say which one changed."""

import json

from ebrig.core.container import Image
from ebrig.core.files.hashing import listing_digest, short_digest
from ebrig.core.host import cpu, machine
from ebrig.core.secrets import as_it_shapes_a_build
from ebrig.easybuild.releases import Release
from ebrig.easybuild.tasks import AgentTasks
from ebrig.images import inventory
from ebrig.images.recipe import Recipe
from ebrig.images.source import ImageSource, ReadyImage

# Raise it when ebrig itself changes what a build with the same inputs installs.
_FORMAT = "1"
CPU_TARGET, HOST_CPU = "the CPU target", "the host's CPU"


def image_identity(source: ImageSource, image: Image, packages: dict[str, str]) -> str:
    """Two builds of a catalogued image are alike if they have the same packages, under any engine."""
    if isinstance(source, ReadyImage):
        return short_digest(source.base.reference if source.base.is_made_here else image.digest)
    if isinstance(source, Recipe) and (base := image.labels.get(inventory.BASE_CONTENT)):
        return short_digest(source.digest(), base, json.dumps(packages, sort_keys=True))
    return inventory.id_of(image)


def shared_inputs(tasks: AgentTasks, release: Release, image: str) -> dict[str, str]:
    inputs = {
        "format": _FORMAT,
        "the image": image,
        "the architecture": tasks.arch,
        "EasyBuild": f"{release.version} ({release.sha256[:16]})",
        "the Python": tasks.facts.python,
        CPU_TARGET: tasks.optarch or "native",
        HOST_CPU: tasks.qemu_model or cpu.microarchitecture(),
        "the prefix": tasks.options.prefix,
    }
    for name, value in tasks.variables.items():
        if name.lower() not in machine.PROXY_VARIABLES:
            inputs[f"the variable {name}"] = short_digest(
                as_it_shapes_a_build(name, value, tasks.options.not_secret)
            )
    for mount in tasks.options.mount:
        # What builds may write to changes with every one of them.
        content = "writable" if mount.writable else listing_digest(mount.source)[:32]
        inputs[f"the mount {mount.target}"] = f"{mount.source}, {content}"
    return inputs
