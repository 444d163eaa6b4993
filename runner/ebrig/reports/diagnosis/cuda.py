"""Whether a CUDA release, a driver and compute capabilities fit."""

import re
import tomllib
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from functools import cache
from pathlib import Path
from typing import Any

from ebrig.core.report import Finding, Gpu
from ebrig.core.text import version_numbers as numbers


@cache
def _facts() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("cuda.toml").read_text())


def capability_of(model: str) -> str | None:
    words = set(re.split(r"[\s-]+", model))  # whole words: an A10 is no A100
    known = _facts()["capabilities"].items()
    return next((capability for capability, facts in known if words & set(facts.get("models", []))), None)


def misfits(cuda: str, gpus: Sequence[Gpu], compiled_for: Sequence[str]) -> Iterator[Finding]:
    own = {gpu.compute_capability for gpu in gpus if gpu.compute_capability}
    for driver in sorted({gpu.driver for gpu in gpus if gpu.driver}):
        yield from _driver_misfit(cuda, driver)
    yield from unknown_capabilities(cuda, [*own, *compiled_for])
    for capability in sorted(own):
        # Code runs on a later capability of the same major version.
        fitting = [
            each
            for each in map(numbers, compiled_for)
            if each[:1] == numbers(capability)[:1] and each <= numbers(capability)
        ]
        if compiled_for and not fitting:
            yield _warning(
                f"The GPU has compute capability {capability}, "
                f"but the code is compiled for {', '.join(compiled_for)}.",
                f"Add -- --cuda-compute-capabilities={capability}.",
            )


def unknown_capabilities(cuda: str, capabilities: Sequence[str]) -> Iterator[Finding]:
    release = numbers(cuda)[:2]
    for capability in sorted(set(capabilities), key=numbers):
        facts = _facts()["capabilities"].get(".".join(map(str, numbers(capability)[:2])))
        if facts and release < numbers(facts["first"]):
            yield _warning(
                f"CUDA {cuda} is too old for compute capability {capability}.",
                f"It needs CUDA {facts['first']}.",
            )
        elif facts and "last" in facts and release > numbers(facts["last"]):
            yield _warning(
                f"CUDA {cuda} has dropped compute capability {capability}.",
                f"The last to have it is {facts['last']}.",
            )


def _driver_misfit(cuda: str, driver: str) -> Iterator[Finding]:
    major, minor = [*numbers(cuda), 0, 0][:2]
    bundled = _facts()["drivers"].get(f"{major}.{minor}")
    oldest = _facts()["oldest_drivers"].get(str(major), bundled)
    if oldest and numbers(driver) < numbers(oldest):
        yield _warning(
            f"CUDA {cuda} needs driver {oldest} or later, and this host has {driver}.",
            "The driver is the host's: upgrade it, use CUDAcompat, or choose an older CUDA.",
        )
    elif bundled and numbers(driver) < numbers(bundled):
        yield _warning(
            f"CUDA {cuda} came with driver {bundled}, and this host has {driver}.",
            "Most code runs anyway, but not code that is compiled from PTX at run time.",
        )


def _warning(message: str, advice: str) -> Finding:
    return Finding(kind="gpu-driver", message=message, advice=advice)


def counted(vendor: str, seen: Iterable[tuple[str, str, str | None]]) -> list[Gpu]:
    """From the model, driver and capability of each GPU. Older drivers of NVIDIA's give no capability."""
    return [
        Gpu(count=count, vendor=vendor, model=model, driver=driver, compute_capability=known)
        for (model, driver, capability), count in Counter(seen).items()
        for known in [capability or (capability_of(model) if vendor == "NVIDIA" else None)]
    ]
