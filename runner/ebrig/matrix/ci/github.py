"""`ebrig ci github`: a workflow with a job for each cell, and one that merges their reports."""

import math
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import yaml

from ebrig.core import templating
from ebrig.core.errors import UsageError
from ebrig.core.progress import Progress
from ebrig.core.settings.job_tables import JobSettings
from ebrig.matrix.cell import Cell, MatrixRequest
from ebrig.matrix.ci import portable
from ebrig.matrix.ci.job_settings import GitHubJob
from ebrig.matrix.ci.portable import OUT

_MOST_JOBS = 256
_MOST_SUMMARY_BYTES = 1_000_000
_HOSTED = {"x86_64": "ubuntu-24.04", "aarch64": "ubuntu-24.04-arm"}
_LABELS = {"x86_64": ["x64"], "aarch64": ["arm64"]}
_IS_REQUEST = "github.event_name == 'pull_request'"
_IS_NO_REQUEST = "github.event_name != 'pull_request'"
_IS_NO_FORK = f"({_IS_NO_REQUEST} || github.event.pull_request.head.repo.full_name == github.repository)"
# Of a run directory. An exclusion would not keep the action from following the links in work/.
_UPLOADED = ("*.*", "logs", "events", "inputs", "changes", "edited")
Step = dict[str, Any]


@dataclass(frozen=True)
class Workflow:
    settings: JobSettings[GitHubJob]
    request: MatrixRequest
    words: Sequence[str]
    secrets: Sequence[str]  # the variables that --env takes from the environment

    def render(self, cells: Sequence[Cell]) -> str:
        events: dict[str, Any] = {"pull_request": {}}
        if all(cell.request.names_something for cell in cells):
            branches = list(self.settings.of("x86_64", False).branches)
            events |= {"push": {"branches": branches}, "workflow_dispatch": {}}
        jobs = {
            f"cell-{n}-{re.sub(r'[^A-Za-z0-9_-]', '_', cell.name)}"[:99]: self._cell_job(cell)
            for n, cell in enumerate(cells, 1)
        }
        jobs["report"] = self._report_job(list(jobs))
        document = {"name": "ebrig", "on": events, "permissions": {"contents": "read"}, "jobs": jobs}
        text = yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=1 << 30)
        return templating.render("ci/github.yml.j2", workflow=text)

    def _cell_job(self, cell: Cell) -> dict[str, Any]:
        options, run = cell.request.options, f"{OUT}/{cell.name}"
        arch = str(options.arch)
        job = self.settings.of(arch, bool(options.demanded_gpus))
        is_hosted = not (job.runs_on or options.demanded_gpus)
        # A runner that keeps its cache must not hand a pull request's builds to a later push.
        own_cache = {} if is_hosted else {"EBRIG_CACHE_DIR": _only_if(_IS_REQUEST, "'~/.cache/ebrig-review'")}
        steps = self._first_steps(job)
        if is_hosted and arch not in _HOSTED:
            steps.append(
                {
                    "name": f"Emulate {arch}",
                    "run": "sudo apt-get update && sudo apt-get install --yes qemu-user-static",
                }
            )
        command = self._command(job, ["--cell", cell.name, "--out", run, portable.timeout(cell, job.timeout)])
        script = templating.render(
            "ci/github-build.sh.j2",
            before_script=job.before_script,
            command=command,
            may_fail=cell.allow_failure,
        )
        # An artifact's paths start at the first wildcard, so the cell's folder stays in them.
        runs = [f"{OUT}/*", *[f"{OUT}/*/baseline/*"] * options.baseline, *[f"{OUT}/*/check"] * options.check]
        annotate = shlex.join([*(job.command or ["ebrig"]), "ci", "annotations", run])
        summarise = f'head -c {_MOST_SUMMARY_BYTES} {run}/report.md >>"$GITHUB_STEP_SUMMARY"'
        tell = f"if [ -f {run}/report.json ]; then\n  {summarise}\n  {annotate}\nfi"
        steps += [
            {
                "name": "Build",
                "env": self._secrets(job) | own_cache | self._environment(job),
                "run": _as_text(script),
            },
            {"name": "Summarise", "if": "always()", "run": _script(job, tell)},
            _upload(job, f"cell-{cell.name}", [f"{each}/{name}" for each in runs for name in _UPLOADED]),
        ]
        labels = list(job.runs_on) or ["self-hosted", "linux", *_LABELS.get(arch, [])]
        return {
            "name": cell.name,
            **({"if": _IS_NO_FORK} if "self-hosted" in labels and not is_hosted else {}),
            "runs-on": _HOSTED.get(arch, _HOSTED["x86_64"]) if is_hosted else list(map(_as_text, labels)),
            "timeout-minutes": job.timeout,
            "permissions": {"contents": "read", "packages": "write"},
            "steps": steps,
        }

    def _report_job(self, needs: list[str]) -> dict[str, Any]:
        job = self.settings.of("x86_64", False)
        merge = _script(job, self._command(job, ["--collect", "--out", OUT]))
        steps = [
            *self._first_steps(job),
            {
                "uses": "actions/download-artifact@v7",
                "with": {"pattern": "cell-*", "path": OUT, "merge-multiple": True},
            },
            {"name": "Merge the reports", "env": self._environment(job), "run": merge},
            {"name": "Summarise", "if": "always()", "run": f'cat {OUT}/matrix.md >>"$GITHUB_STEP_SUMMARY"'},
            _upload(job, "matrix", [f"{OUT}/matrix.*", f"{OUT}/junit.xml"]),
        ]
        runs_on = list(map(_as_text, job.runs_on)) or _HOSTED["x86_64"]
        steps = [{key: value for key, value in step.items() if value} for step in steps]
        return {
            "needs": needs,
            "if": "${{ !cancelled() }}",
            "runs-on": runs_on,
            "timeout-minutes": 30,
            "steps": steps,
        }

    def _first_steps(self, job: GitHubJob) -> list[Step]:
        # The builds run a stranger's code, so the clone keeps no token.
        depth = {"fetch-depth": 0} if self.request.changed is not None else {}
        steps: list[Step] = [{"uses": "actions/checkout@v6", "with": {"persist-credentials": False, **depth}}]
        if job.command:
            return steps
        package = _as_text(job.install) if job.install else "${{ vars.EBRIG_PACKAGE }}"
        script = _script(job, templating.render("ci/github-install.sh.j2"))
        return [*steps, {"name": "Install ebrig", "env": {"PACKAGE": package}, "run": script}]

    def _command(self, job: GitHubJob, action: Sequence[str]) -> str:
        changed = '${CHANGED:+--changed="$CHANGED"' + " --dependants" * self.request.dependants + "}"
        pieces = [shlex.join([*(job.command or ["ebrig"]), "matrix", *self.words, *action])]
        pieces += [changed] * (self.request.changed is not None)
        return " ".join([*pieces, shlex.join(portable.eb_args(self.request))]).rstrip()

    def _environment(self, job: GitHubJob) -> dict[str, str]:
        variables = {name: _as_text(value) for name, value in job.variables.items()}
        if (ref := self.request.changed) is not None:
            variables["CHANGED"] = _only_if(_IS_REQUEST, "'" + ref.replace("'", "''") + "'")
        return variables

    def _secrets(self, job: GitHubJob) -> dict[str, str]:
        """No pull request pushes or signs, and one from a fork gets no secret at all."""
        otherwise = "true" if self.request.flags.get("push") else ""
        return {
            "EBRIG_PUSH": f"${{{{ {_IS_REQUEST} && 'false' || '{otherwise}' }}}}",
            "SIGN_KEY": _only_if(_IS_NO_REQUEST, "secrets.EBRIG_SIGN_KEY"),
            "CI_REGISTRY": "ghcr.io",
            "CI_REGISTRY_IMAGE": "ghcr.io/${{ github.repository }}",
            "CI_REGISTRY_USER": "${{ github.actor }}",
            "CI_REGISTRY_PASSWORD": _only_if(_IS_NO_FORK, "secrets.GITHUB_TOKEN"),
            **{name: _only_if(_IS_NO_FORK, f"secrets.{name}") for name in [*self.secrets, *job.secrets]},
        }


class _Dumper(yaml.SafeDumper):
    def represent_scalar(self, tag: str, value: Any, style: str | None = None) -> yaml.ScalarNode:
        return super().represent_scalar(tag, value, "|" if "\n" in value else style)

    def ignore_aliases(self, data: Any) -> bool:
        return True


def github(request: MatrixRequest, progress: Progress) -> str:
    """A workflow is committed, so --changed is left for its jobs to work out."""
    if request.dependants and request.changed is None:
        raise UsageError("--dependants needs --changed.", "Add --changed REF.")
    matrix = portable.matrix_of(replace(request, changed=None))
    cells = matrix.picked(matrix.cells(may_name_nothing=request.changed is not None))
    if len(cells) >= _MOST_JOBS:
        raise UsageError(
            f"GitHub runs at most {_MOST_JOBS} jobs in a workflow.", "Split the matrix with --only."
        )
    settings = JobSettings("github", GitHubJob, portable.repository_files(matrix))
    secrets = [entry for entry in matrix.public_flags().env if "=" not in entry]
    return Workflow(
        settings, request, portable.words(matrix, progress, ["push", "sign_key"]), secrets
    ).render(cells)


def _upload(job: GitHubJob, name: str, paths: Sequence[str]) -> Step:
    days = math.ceil(job.keep_artifacts / (24 * 60))
    given = {"name": name, "path": "\n".join(paths), "retention-days": days, "if-no-files-found": "ignore"}
    return {"uses": "actions/upload-artifact@v6", "if": "always()", "with": given}


def _script(job: GitHubJob, command: str) -> str:
    return _as_text("\n".join([*job.before_script, command]))


def _only_if(condition: str, value: str) -> str:
    return f"${{{{ {condition} && {value} || '' }}}}"


def _as_text(text: str) -> str:
    """GitHub would evaluate what follows ${{, even within a shell's quotes."""
    return text.replace("${{", "${{ '${{' }}")
