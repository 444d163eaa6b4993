"""`ebrig ci gitlab`: saying the same matrix again, in words that hold on a runner."""

import os
from collections.abc import Iterator
from pathlib import Path

from ebrig.easybuild import arguments
from ebrig.errors import UsageError
from ebrig.model.matrix import MatrixRequest
from ebrig.pipelines.gitlab import Pipeline
from ebrig.workflows.matrix.cells import Matrix


def gitlab(request: MatrixRequest) -> str:
    if str(request.file) == "-":
        raise UsageError("The jobs of a pipeline read the matrix file again.", "Commit it, and name it.")
    if arguments.secrets_among(request.eb_args):
        raise UsageError(
            "A secret after -- would be written into the pipeline.",
            "Keep it in a CI variable, and pass that with --env NAME.",
        )
    matrix = Matrix(request)
    cells = matrix.picked(matrix.cells())
    cache_dir = matrix.settings.flags.get("cache_dir") or _lasting_cache(matrix)
    pipeline = Pipeline(matrix.gitlab, matrix.slurm, list(_words(matrix)), request.eb_args, cache_dir)
    return pipeline.render(cells, f"No easyconfig has changed since {request.changed}.")


def _lasting_cache(matrix: Matrix) -> Path | None:
    """A runner clears the checkout for each job, so a cache within it would not last."""
    cache = matrix.settings.options().cache_dir
    return None if cache and cache.is_relative_to(Path.cwd()) else cache


def _words(matrix: Matrix) -> Iterator[str]:
    """What changed is named outright, as a job's clone may be too shallow to tell."""
    request = matrix.request
    yield from map(_portable, [*filter(None, [request.file]), *request.easyconfigs])
    for axis, values in matrix.given_axes.items():
        yield from (f"--{axis}={_portable(value)}" for value in values)
    # The runners have other hosts, and must yet arrive at the same cells.
    yield from (
        f"--default-{axis}={value}" for axis, value in (request.defaults | matrix.used_defaults).items()
    )
    yield from (f"--only={wish}" for wish in request.only)
    options = matrix.public_flags()
    for name in (name for name in request.flags if name != "cache_dir"):
        value, flag = getattr(options, name), "--" + name.replace("_", "-")
        if isinstance(value, bool):
            yield flag if value else flag.replace("--no-", "--")
        elif value is not None:
            yield from (
                f"{flag}={_portable(item)}" for item in (value if isinstance(value, tuple) else [value])
            )


def _portable(value: object) -> str:
    """A path within the checkout is given from there."""
    text, here = str(value), os.getcwd()
    if text != here and not text.startswith(here + os.sep):
        return text
    relative = text.removeprefix(here).lstrip(os.sep)
    return f"./{relative}" if relative.startswith(("-", "~")) else relative or "."
