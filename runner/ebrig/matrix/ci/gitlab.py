"""`ebrig ci gitlab`: a job for each cell or for each of its builds, and one that merges their reports."""

import shlex
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ebrig.core import templating
from ebrig.core.errors import UsageError
from ebrig.core.files.hashing import short_digest
from ebrig.core.host import machine
from ebrig.core.progress import Progress
from ebrig.core.report import Finding
from ebrig.core.settings.job_tables import GPU, JobSettings
from ebrig.core.settings.layers import variable_of
from ebrig.core.text import counted
from ebrig.jobs.job import Job
from ebrig.jobs.settings import JobTable
from ebrig.jobs.slurm import sbatch_options
from ebrig.matrix.cell import Cell, MatrixRequest
from ebrig.matrix.ci import jobs, portable, splitting
from ebrig.matrix.ci.job_settings import GitLabJob
from ebrig.matrix.ci.merging import PARTS
from ebrig.matrix.ci.portable import OUT
from ebrig.matrix.ci.splitting import Split
from ebrig.matrix.expansion import Matrix

_MOST_BYTES = 2_000_000  # of memory, once GitLab has parsed the pipeline
_MOST_NEEDS = 50
_MOST_JOBS = 500
_MANY_CELLS = 100
_LONGEST_NAME = 128
_USUAL_CACHE = "~/.cache/ebrig"
_BUNDLES = "bundles"
_BULKY = ("work", "trees")  # of a run directory
_FOR_MERGING = {"time": 30, "cores": 1, "memory": None}
Entry = dict[str, Any]  # a job, as GitLab reads it


@dataclass(frozen=True)
class Pipeline:
    gitlab: JobSettings[GitLabJob]
    slurm: JobSettings[JobTable]
    words: Sequence[str]  # these say to `ebrig matrix` what the matrix is
    eb_args: Sequence[str]
    cache_dir: str | None

    def render(
        self, cells: Sequence[Cell], parts: Mapping[str, Split], exports: bool, unchanged: str = ""
    ) -> str:
        """`parts` are by the name of their cell. With no cells, the one job says `unchanged`."""
        all_jobs: dict[str, Entry] = {}
        for cell in cells:
            own = parts[cell.name].jobs if cell.name in parts else []
            all_jobs |= self._part_jobs(cell, own) if own else self._whole_job(cell, len(cells) > _MANY_CELLS)
        all_jobs["report"] = self._report_job(cells, parts)
        if not cells:  # GitLab refuses a pipeline that has no job
            all_jobs["report"]["script"] = [shlex.join(["echo", unchanged])]
            del all_jobs["report"]["artifacts"]
        all_jobs |= {f"export/{cell.name}": self._export_job(cell) for cell in cells if exports}
        if _bytes_in_ruby(all_jobs) > _MOST_BYTES:
            raise UsageError(
                f"The pipeline needs more than the {_MOST_BYTES // 10**6} MB of memory that GitLab allows.",
                "Split it with --only.",
            )
        texts = [_as_yaml({name: job}) for name, job in all_jobs.items()]
        return templating.render("ci/gitlab.yml.j2", jobs=texts, exports=exports)

    def _whole_job(self, cell: Cell, is_one_of_many: bool) -> dict[str, Entry]:
        """Many share a hidden job, as a thousand whole ones would exceed GitLab's limit on YAML."""
        gpus, action = cell.request.options.demanded_gpus, shlex.join(["--cell", cell.name])
        job = self._build_job(cell, gpus, action, f"{OUT}/{cell.name}")
        if not is_one_of_many:
            return {cell.name: job}
        common = self._build_job(cell, gpus, action, f"{OUT}/$CI_JOB_NAME")
        del common["script"]
        hidden = f".cell-{short_digest(repr(common))[:8]}"
        return {hidden: common, cell.name: {"extends": hidden, "script": job["script"]}}

    def _build_job(self, cell: Cell, gpus: str | None, action: str, run: str, software: str = "") -> Entry:
        options = cell.request.options
        job: Entry = {"stage": "build", "rules": [{"when": "on_success"}]}
        job |= self._on_a_runner(str(options.arch), gpus, action, run, cell, software)
        bulky = [*_BULKY, *(f"baseline/*/{folder}" for folder in _BULKY if options.baseline)]
        bulky += [f"check/{folder}" for folder in _BULKY if options.check]
        job["artifacts"]["exclude"] = [f"{run}/{folder}/**/*" for folder in bulky]
        # Exit 3, a runner that could not do it, is never excused.
        return job | ({"allow_failure": {"exit_codes": [1]}} if cell.allow_failure else {})

    def _part_jobs(self, cell: Cell, parts: Sequence[Job]) -> Iterator[tuple[str, Entry]]:
        """They extend a hidden job, as 200 whole ones could exceed GitLab's limit on YAML."""
        hidden = {
            uses: (f".{cell.name}" + "/gpu" * uses, self._part_job(cell, uses, ""))
            for uses in dict.fromkeys(_uses_gpus(part) for part in parts)
        }
        yield from hidden.values()
        for part in parts:
            name, (extended, common) = _job_name(cell.name, part.name), hidden[_uses_gpus(part)]
            whole = self._part_job(cell, _uses_gpus(part), part.software)
            own = {key: value for key, value in whole.items() if value != common.get(key)}
            needs = [_job_name(cell.name, each) for each in part.needs]
            while len(needs) > _MOST_NEEDS:
                joint = _job_name(cell.name, f"{part.name}/wait-{len(needs)}")
                waiting = {"script": ["true"], "before_script": [], "artifacts": None, "allow_failure": False}
                yield joint, {"extends": extended, **waiting, "needs": _needs(needs[:_MOST_NEEDS], False)}
                needs = [*needs[_MOST_NEEDS:], joint]
            own["variables"] = {**own.pop("variables", {}), "PART": part.name}
            # After a failure that is allowed, the next job runs, and learns of it from the artifacts.
            yield name, {"extends": extended, **own, "needs": _needs(needs, cell.allow_failure)}

    def _part_job(self, cell: Cell, uses_gpus: bool, software: str) -> Entry:
        gpus, run = cell.request.options.demanded_gpus, f"{OUT}/{PARTS}/{cell.name}/$PART"
        action = f'--cell {cell.name} --part "$PART"' + " --cpu-only" * bool(gpus and not uses_gpus)
        job = self._build_job(cell, gpus if uses_gpus else None, action, run, software)
        del job["artifacts"]["reports"]  # the last job has them all
        return job

    def _report_job(self, cells: Sequence[Cell], parts: Mapping[str, Split]) -> Entry:
        """It waits for a stage, as a job may name only 50 others in `needs`."""
        choices = [str(cell.request.options.arch) for cell in cells]
        arch = machine.architecture() if machine.architecture() in choices or not choices else choices[0]
        action = ["--collect", *(f"--part={cell}/{name}" for cell in parts for name in parts[cell].missing)]
        job: Entry = {"stage": "report", "rules": [{"when": "always"}]}
        job |= self._on_a_runner(arch, None, shlex.join(action), OUT)
        if any(each.missing for each in parts.values()):
            job["artifacts"]["exclude"] = [f"{OUT}/{PARTS}/**/*"]
        return job

    def _export_job(self, cell: Cell) -> Entry:
        options, run = cell.request.options, f"ebrig-export/{cell.name}"
        settings = self.gitlab.of(str(options.arch), bool(options.demanded_gpus))
        job: Entry = {"stage": "export", "rules": [{"when": "always"}], "dependencies": ["report"]}
        job |= self._on_a_runner(
            str(options.arch), options.demanded_gpus, f"--cell {cell.name} --passed-in {OUT}", run, cell
        )
        job["variables"] = {**job.get("variables", {}), "BUNDLE": f"{_BUNDLES}/{cell.name}.tar.zst"}
        export = shlex.join([*(settings.command or ["ebrig"]), "export", run, "--output"])
        job["script"] = [
            job["script"][0].removeprefix("exec "),
            f"mkdir -p {_BUNDLES}",
            f'{export} "$BUNDLE"',
            *settings.after_export,
        ]
        job["artifacts"] = {"expire_in": job["artifacts"]["expire_in"], "paths": [f"{_BUNDLES}/"]}
        if settings.after_export:  # GitLab refuses a large artifact, and the job would fail
            del job["artifacts"]
        return job | ({"allow_failure": True} if cell.allow_failure else {})

    def _on_a_runner(
        self,
        arch: str,
        gpus: str | None,
        action: str,
        out: str,
        cell: Cell | None = None,
        software: str = "",
    ) -> Entry:
        """`action` is shell text, and `out` may hold a variable. The job without a cell only merges."""
        job, resources = self.gitlab.of(arch, bool(gpus), software), self.slurm.of(arch, bool(gpus), software)
        variables = {variable_of("cache_dir"): cache} if (cache := job.cache_dir or self.cache_dir) else {}
        if job.scheduler_parameters or resources.model_fields_set:
            derived = shlex.join(
                sbatch_options(resources.with_gpus(gpus).replace(**{} if cell else _FOR_MERGING))
            )
            variables["SCHEDULER_PARAMETERS"] = job.scheduler_parameters or derived
        command = shlex.join([*(job.command or ["ebrig"]), "matrix", *self.words])
        place = f'"{out}"' if "$" in out else out
        minutes = min(job.timeout, (not job.scheduler_parameters and resources.time) or job.timeout)
        limit = f" {portable.timeout(cell, minutes)}" if cell else ""
        keys = {
            "tags": self._tags(arch, bool(gpus), software),
            "timeout": _duration(job.timeout),
            "id_tokens": {name: token.model_dump() for name, token in job.id_tokens.items()},
            "variables": variables | job.variables,
            "before_script": list(job.before_script),
            "script": [f"exec {command} {action} --out {place}{limit} {shlex.join(self.eb_args)}".rstrip()],
            "artifacts": {
                "when": "always",
                "expire_in": _duration(job.keep_artifacts),
                "paths": [f"{out}/"],
                "reports": {"junit": f"{out}/junit.xml"},
            },
        }
        return {key: value for key, value in keys.items() if value}

    def _tags(self, arch: str, has_gpus: bool, software: str) -> list[str]:
        """Unlike the other settings, they add up."""
        table = self.gitlab.table
        tags = [*table().get("tags", ()), *table(arch).get("tags", [arch])]
        if has_gpus:
            tags += table(arch, GPU).get("tags", table(GPU).get("tags", [GPU]))
        return list(dict.fromkeys([*tags, *self.gitlab.of_software(software).get("tags", ())]))


def gitlab(request: MatrixRequest, progress: Progress, splits: bool = False, exports: bool = False) -> str:
    matrix = portable.matrix_of(request)
    cells, files = matrix.picked(matrix.cells()), portable.repository_files(matrix)
    if splits and cells:
        _check_remote_cache(cells[0], progress)
    pipeline = Pipeline(
        JobSettings("gitlab", GitLabJob, files),
        JobSettings("slurm", JobTable, files),
        portable.words(matrix, progress),
        portable.eb_args(request),
        _cache_on_a_runner(matrix, splits),
    )
    parts = {cell.name: splitting.parts_of(cell, progress) for cell in cells if splits}
    if (count := sum(max(1, len(each.jobs)) for each in parts.values())) >= _MOST_JOBS:
        message = f"The pipeline has about {count} jobs, and your GitLab may limit their number."
        progress.warning(Finding(kind="ci", message=message, advice="Print one for each cell, with --only."))
    return pipeline.render(cells, parts, exports, f"No easyconfig has changed since {request.changed}.")


def _check_remote_cache(cell: Cell, progress: Progress) -> None:
    options = cell.request.options
    if options.no_cache:
        raise UsageError("--split passes builds from job to job through a cache.", "Leave out --no-cache.")
    if options.baseline:
        raise UsageError("--split and --baseline exclude each other.", "Use only one of them.")
    if not jobs.can_push(jobs.with_project_registry(options)):
        message = "This host can push to no remote cache, and the jobs will need one."
        progress.warning(Finding(kind="remote-cache", message=message, advice=jobs.NEEDS_A_KEY))


def _cache_on_a_runner(matrix: Matrix, splits: bool) -> str | None:
    """None leaves it to the runner's settings. With --split, the flag is about this host, which plans."""
    if (flag := matrix.settings.flags.get("cache_dir")) and not splits:
        return str(flag)
    # A runner clears the checkout for each job, so a cache within it would not last.
    places = [
        file.path.parent / file.document["cache_dir"]
        for file in portable.repository_files(matrix)
        if "cache_dir" in file.document
    ]
    is_inside = places and "~" not in places[0].parts and places[0].resolve().is_relative_to(Path.cwd())
    return _USUAL_CACHE if is_inside else None


def _uses_gpus(job: Job) -> bool:
    return bool(job.request.options.demanded_gpus)


def _job_name(cell: str, part: str) -> str:
    name = f"{cell}/{part}"
    return name if len(name) <= _LONGEST_NAME else f"{name[: _LONGEST_NAME - 9]}-{short_digest(name)[:8]}"


def _needs(names: Sequence[str], with_artifacts: bool) -> list[dict[str, object]]:
    return [{"job": name, "artifacts": with_artifacts} for name in names]


def _duration(minutes: int) -> str:
    days, rest = divmod(minutes, 24 * 60)
    parts = zip((days, *divmod(rest, 60)), ("day", "hour", "minute"), strict=True)
    return " ".join(counted(count, unit) for count, unit in parts if count)


def _bytes_in_ruby(value: object) -> int:
    """Somewhat above what GitLab counts: the sum of ObjectSpace.memsize_of over all keys and values."""
    if isinstance(value, dict):
        table = 168 if len(value) <= 8 else 200 + 64 * len(value)
        return table + sum(map(_bytes_in_ruby, [*value, *value.values()]))
    if isinstance(value, list):
        return (40 if len(value) <= 3 else 200 + 12 * len(value)) + sum(map(_bytes_in_ruby, value))
    if isinstance(value, str):
        size = len(value.encode()) + 25
        return next((slot for slot in (40, 80, 160, 320, 640) if size <= slot), size + 16)
    return 0


def _as_yaml(job: dict[str, Any]) -> str:
    dumper = getattr(yaml, "CSafeDumper", yaml.SafeDumper)
    return yaml.dump(job, Dumper=dumper, sort_keys=False, allow_unicode=True, width=1 << 30)
