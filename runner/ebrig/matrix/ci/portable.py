"""What of a matrix goes into a pipeline: the command line and the repository, and nothing of this host."""

import math
import os
import re
from collections.abc import Collection, Iterator
from pathlib import Path

from ebrig.core.errors import UsageError
from ebrig.core.files.reading import project_folder
from ebrig.core.progress import Progress
from ebrig.core.report import Finding
from ebrig.core.settings.toml import TomlFile
from ebrig.easybuild import arguments
from ebrig.matrix.cell import Cell, MatrixRequest
from ebrig.matrix.expansion import Matrix

OUT = "ebrig-matrix"


def matrix_of(request: MatrixRequest) -> Matrix:
    if str(request.file) == "-":
        raise UsageError(
            "The jobs of a pipeline read the matrix file again.",
            "Commit the matrix to a file, and give its path.",
        )
    if arguments.secrets_among(request.eb_args):
        raise UsageError(
            "A secret after -- would be written into the pipeline.",
            "Keep it in a CI variable, and pass that with --env NAME.",
        )
    matrix = Matrix(request)
    matrix.settings = matrix.settings.only_from(repository_files(matrix), "timeout")
    return matrix


def timeout(cell: Cell, job_minutes: int) -> str:
    """The option that ends a run while its job can still upload the report."""
    spare = min(max(job_minutes / 10, 5), 30, job_minutes / 2)
    return f"--timeout={math.ceil(min(60 * (job_minutes - spare), cell.request.options.timeout or math.inf))}"


def repository_files(matrix: Matrix) -> list[TomlFile]:
    """The user's and the site's settings belong to this host."""
    folders = list(map(Path, project_folder()))
    return [
        file
        for file in matrix.settings.files
        if file.path == matrix.request.file or file.path.parent in folders
    ]


def words(matrix: Matrix, progress: Progress, without: Collection[str] = ()) -> list[str]:
    """They say to `ebrig matrix` what the matrix is. `without` names flags to leave out."""
    found = list(_words(matrix, ["cache_dir", "timeout", *without]))
    if outside := [word for word in [*found, *eb_args(matrix.request)] if re.match(r"(--[\w-]+=)?/", word)]:
        message = f"The jobs are given paths outside the repository: {', '.join(outside[:3])}."
        progress.warning(Finding(kind="ci", message=message, advice="The runners must have them too."))
    return found


def eb_args(request: MatrixRequest) -> list[str]:
    inside = os.getcwd() + os.sep
    given = [re.sub(rf"(^|[=,]){re.escape(inside)}", r"\1./", word) for word in request.eb_args]
    return ["--", *given] if given else []


def _words(matrix: Matrix, without: Collection[str]) -> Iterator[str]:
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
    for name in (name for name in request.flags if name not in without):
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
