"""`ebrig ci gitlab`: a job for each cell, and one that merges their reports."""

import os
import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ebrig.core import templating
from ebrig.core.errors import UsageError
from ebrig.core.host import machine
from ebrig.core.settings.job_tables import GPU, JobSettings
from ebrig.core.settings.layers import variable_of
from ebrig.easybuild import arguments
from ebrig.matrix.cell import Cell, MatrixRequest
from ebrig.matrix.expansion import Matrix
from ebrig.matrix.gitlab.job_settings import GitLabJob
from ebrig.slurm.job_settings import SlurmJob

OUT = "ebrig-matrix"
_MOST_BYTES = 5_000_000  # of the artifact that a child pipeline comes from
_USUAL_CACHE = "~/.cache/ebrig"
_BULKY = ("work", "trees")
_FOR_MERGING = {"time": 30, "cores": 1, "memory": None}


@dataclass(frozen=True)
class Pipeline:
    gitlab: JobSettings[GitLabJob]
    slurm: JobSettings[SlurmJob]
    words: Sequence[str]  # these say to `ebrig matrix` what the matrix is
    eb_args: Sequence[str]
    cache_dir: Path | None

    def render(self, cells: Sequence[Cell], unchanged: str = "") -> str:
        """With no cells, its one job says `unchanged`: GitLab refuses a pipeline that has none."""
        jobs = {cell.name: self._cell_job(cell) for cell in cells} | {"report": self._report_job(cells)}
        if not cells:
            jobs["report"]["script"] = [shlex.join(["echo", unchanged])]
            del jobs["report"]["artifacts"]
        text = templating.render("ci/gitlab.yml.j2", jobs=[_as_yaml({name: jobs[name]}) for name in jobs])
        if len(text.encode()) > _MOST_BYTES:
            raise UsageError(
                f"The pipeline would be larger than the {_MOST_BYTES // 10**6} MB that GitLab takes.",
                "Split it with --only.",
            )
        return text

    def _cell_job(self, cell: Cell) -> dict[str, Any]:
        run, options = f"{OUT}/{cell.name}", cell.request.options
        job: dict[str, Any] = {"stage": "build", "rules": [{"when": "on_success"}]}
        job |= self._on_a_runner(str(options.arch), options.gpus, ["--cell", cell.name], run)
        bulky = [*_BULKY, *(f"baseline/*/{folder}" for folder in _BULKY if options.baseline)]
        job["artifacts"]["exclude"] = [f"{run}/{folder}/**/*" for folder in bulky]
        # Exit 3, a runner that could not do it, is never excused.
        return job | ({"allow_failure": {"exit_codes": [1]}} if cell.allow_failure else {})

    def _report_job(self, cells: Sequence[Cell]) -> dict[str, Any]:
        """It waits for a stage, as a job may name only 50 others in `needs`."""
        choices = [str(cell.request.options.arch) for cell in cells]
        arch = machine.architecture() if machine.architecture() in choices or not choices else choices[0]
        job = {"stage": "report", "rules": [{"when": "always"}]}
        return job | self._on_a_runner(arch, None, ["--collect"], OUT, _FOR_MERGING)

    def _on_a_runner(
        self, arch: str, gpus: str | None, action: list[str], out: str, less: Mapping[str, Any] | None = None
    ) -> dict[str, Any]:
        job = self.gitlab.of(arch, bool(gpus))
        variables = {variable_of("cache_dir"): str(job.cache_dir or self.cache_dir or _USUAL_CACHE)}
        resources = self.slurm.of(arch, bool(gpus))
        if job.scheduler_parameters or resources.model_fields_set:
            derived = shlex.join(resources.replace(**less or {}).sbatch_options(gpus))
            variables["SCHEDULER_PARAMETERS"] = job.scheduler_parameters or derived
        passed_on = ["--", *self.eb_args] if self.eb_args else []
        keys = {
            "tags": self._tags(arch, bool(gpus)),
            "timeout": _duration(job.timeout),
            "id_tokens": {name: token.model_dump() for name, token in job.id_tokens.items()},
            "variables": variables | job.variables,
            "before_script": list(job.before_script),
            "script": [
                shlex.join(
                    [*(job.command or ["ebrig"]), "matrix", *self.words, *action, "--out", out, *passed_on]
                )
            ],
            "artifacts": {
                "when": "always",
                "expire_in": _duration(job.keep_artifacts),
                "paths": [f"{out}/"],
                "reports": {"junit": f"{out}/junit.xml"},
            },
        }
        return {key: value for key, value in keys.items() if value}

    def _tags(self, arch: str, has_gpus: bool) -> list[str]:
        """Unlike the other settings, they add up."""
        table = self.gitlab.table
        tags = [*table().get("tags", ()), *table(arch).get("tags", [arch])]
        if has_gpus:
            tags += table(arch, GPU).get("tags", table(GPU).get("tags", [GPU]))
        return list(dict.fromkeys(tags))


def _duration(minutes: int) -> str:
    days, rest = divmod(minutes, 24 * 60)
    parts = zip((days, *divmod(rest, 60)), ("days", "hours", "minutes"), strict=True)
    return " ".join(f"{count} {unit[:-1] if count == 1 else unit}" for count, unit in parts if count)


def _as_yaml(job: dict[str, Any]) -> str:
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return yaml.dump(job, Dumper=dumper, sort_keys=False, allow_unicode=True, width=1 << 30)


def gitlab(request: MatrixRequest) -> str:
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
