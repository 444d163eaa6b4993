"""What shapes every build of a run. Each input has a name, so that `plan` can say which one changed."""

import json

from ebrig.builds.agent import AgentRunner
from ebrig.core.files.hashing import listing_digest, short_digest
from ebrig.core.host import cpu, machine
from ebrig.core.secrets import as_it_shapes_a_build
from ebrig.easybuild.releases import Release
from ebrig.easybuild.tasks import AgentTasks
from ebrig.images import inventory
from ebrig.images.recipe import Recipe
from ebrig.images.source import ImageSource

# Raise it when ebrig itself changes what a build with the same inputs installs.
_FORMAT = "1"


def image_identity(source: ImageSource, agent: AgentRunner, packages: dict[str, str]) -> str:
    """Each host builds its own copy of a catalogued image; those of one recipe and packages are alike."""
    # Apptainer's images lie in the cache directory, so all who share that have the same one.
    is_per_host = isinstance(source, Recipe) and not agent.engine.file_of(agent.image)
    if is_per_host and inventory.RECIPE in agent.image.labels:
        return short_digest(agent.image.reference, json.dumps(packages, sort_keys=True))
    return agent.image.digest.removeprefix("sha256:")[:32]


def shared_inputs(tasks: AgentTasks, release: Release, image: str) -> dict[str, str]:
    inputs = {
        "format": _FORMAT,
        "the image": image,
        "the architecture": tasks.arch,
        "EasyBuild": f"{release.version} ({release.sha256[:16]})",
        "the Python": tasks.facts.python,
        "the CPU target": tasks.optarch or "native",
        "the host's CPU": tasks.qemu_model or cpu.microarchitecture(),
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
