"""`ebrig matrix` and `ebrig ci`."""

import json
import sys
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from ebrig.cli import options, passing
from ebrig.errors import HostError, UsageError, unknown
from ebrig.model.choices import AXES, EXECUTORS

if TYPE_CHECKING:
    from ebrig.model.matrix import MatrixRequest
    from ebrig.model.report import Finding

ci = typer.Typer(help="Print a matrix as a CI pipeline.", no_args_is_help=True, rich_markup_mode=None)

_Names = Annotated[
    list[str] | None,
    typer.Argument(metavar="[FILE.toml] [EASYCONFIG...]", help="Default: [matrix] in ebrig.toml."),
]
_Only = Annotated[
    list[str] | None,
    typer.Option(metavar="CELL", help="A cell's name, a pattern, a value or AXIS=VALUE,... Repeatable."),
]
_Changed = Annotated[
    str | None,
    typer.Option(metavar="REF", help="Take the easyconfigs that are affected by changes since REF."),
]


def _switch(name: str, text: str) -> Any:
    return typer.Option(name, help=text)


def _default(name: str, what: str) -> Any:
    return typer.Option(metavar=name, help=f"In place of this host's {what}, where the matrix names none.")


@options.taking(*options.ALL, repeatable=AXES)
def matrix(
    context: typer.Context,
    flags: options.Flags,
    names: _Names = None,
    only: _Only = None,
    changed: _Changed = None,
    listing: Annotated[bool, _switch("--list", "Only print the cells.")] = False,
    executor: Annotated[str | None, typer.Option(metavar="|".join(EXECUTORS), help="Default: local.")] = None,
    resume: Annotated[bool, _switch("--resume", "Run those cells in --out that have no verdict.")] = False,
    detach: Annotated[bool, _switch("--detach", "Do not wait for Slurm's jobs.")] = False,
    collect: Annotated[
        bool, _switch("--collect", "Wait for any jobs, and merge the reports in --out.")
    ] = False,
    prepare: Annotated[
        bool | None,
        _switch("--prepare/--no-prepare", "Only gather what the cells need; or submit without that."),
    ] = None,
    cell: Annotated[
        str | None, typer.Option(metavar="NAME", help="Run this cell alone, as a build into --out.")
    ] = None,
    default_os: Annotated[str | None, _default("ID", "OS")] = None,
    default_arch: Annotated[str | None, _default("ARCH", "architecture")] = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
    yes: options.Yes = False,
) -> None:
    """Build on every system of a matrix, here or on Slurm, and merge the reports.

    Repeat --os, --arch, --easybuild, --optarch or --gpus to make an axis.
    """
    from ebrig.console.matrix import show_matrix
    from ebrig.console.progress import showing_progress
    from ebrig.console.results import conclude
    from ebrig.reports.matrix_files import as_json as matrix_json
    from ebrig.workflows.matrix import run
    from ebrig.workflows.matrix.underway import Manner

    actions = {
        "--list": listing,
        "--resume": resume,
        "--collect": collect,
        "--prepare": prepare,
        "--cell": cell,
    }
    if len(chosen := [flag for flag in actions if actions[flag]]) > 1:
        raise UsageError(f"{' and '.join(chosen)} exclude each other.", "Keep one.")
    if executor not in (None, *EXECUTORS):
        raise unknown("executor", str(executor), EXECUTORS)
    request = _request(context, flags, names, only, changed, os=default_os, arch=default_arch)
    manner = Manner(executor, detach, prepare is not False, verbose)
    if listing:
        return _list(request, as_json)
    if cell:
        return _one_cell(request, cell, as_json, verbose)
    with showing_progress(verbose) as progress:
        if prepare:
            return _show_prepared(run.prepare_only(request, manner, progress), as_json)
        result = (run.collect if collect else run.resume if resume else run.start)(request, manner, progress)
    report = result.report
    is_detached = detach and not report.signal and bool(report.counts.keys() & {"pending", "running"})
    conclude(
        partial(show_matrix, report, result.directory, is_detached), matrix_json(report) if as_json else None
    )
    has_submitted_all = is_detached and not collect and "error" not in report.counts
    raise typer.Exit(0 if has_submitted_all else report.exit_code)


@ci.command(cls=passing.PassingCommand)
@options.taking(*(name for name in options.ALL if name != "out"), repeatable=AXES)
def gitlab(
    context: typer.Context,
    flags: options.Flags,
    names: _Names = None,
    only: _Only = None,
    changed: _Changed = None,
) -> None:
    """Print a pipeline with a job for each cell, and a last one that merges their reports."""
    from ebrig.workflows.matrix import pipeline

    print(pipeline.gitlab(_request(context, flags, names, only, changed)), end="")


def _request(
    context: typer.Context,
    flags: options.Flags,
    names: list[str] | None,
    only: list[str] | None,
    changed: str | None,
    **defaults: str | None,
) -> "MatrixRequest":
    from ebrig.model.matrix import MatrixRequest

    files = [name for name in names or () if name == "-" or name.lower().endswith(".toml")]
    if len(files) > 1:
        raise UsageError(f"{' and '.join(files)} are both matrix files.", "Name one.")
    return MatrixRequest(
        file=(Path(files[0]) if files == ["-"] else Path(files[0]).absolute()) if files else None,
        easyconfigs=tuple(name for name in names or () if name not in files),
        eb_args=passing.take_eb_args(context, flags),
        axes={axis: flags.pop(axis) for axis in AXES if axis in flags},
        flags=flags,
        defaults={axis: value for axis, value in defaults.items() if value},
        only=tuple(only or ()),
        changed=changed,
    )


def _list(request: "MatrixRequest", as_json: bool) -> None:
    from ebrig.console.matrix import show_cells
    from ebrig.console.results import say
    from ebrig.workflows.matrix.cells import Matrix

    expanded = Matrix(request)
    cells = expanded.picked(expanded.cells())
    if as_json:
        rows = [cell.describe() | {"easyconfigs": cell.request.easyconfigs} for cell in cells]
        print(json.dumps(rows, indent=2, ensure_ascii=False))
    elif cells:
        show_cells(cells)
    if request.changed is not None:
        found = [f"Affected: {name}" for name in expanded.request.easyconfigs]
        say(found or [f"No easyconfig has changed since {request.changed}."], sys.stderr if as_json else None)


def _one_cell(request: "MatrixRequest", name: str, as_json: bool, verbose: bool) -> None:
    from ebrig.console.progress import showing_progress
    from ebrig.console.results import conclude_run
    from ebrig.workflows.matrix import run

    with showing_progress(verbose) as progress:
        report = run.one_cell(request, name, progress)
    conclude_run(report, as_json)
    raise typer.Exit(report.exit_code)


def _show_prepared(lacking: "list[Finding]", as_json: bool) -> None:
    from ebrig.console.results import finding_lines, say

    lines = [line for finding in lacking for line in finding_lines(finding)]
    say(lines or ["All that the cells need is in the cache."], sys.stderr if as_json else None)
    if as_json:
        print(json.dumps({"findings": [finding.model_dump() for finding in lacking]}, indent=2))
    raise typer.Exit(HostError.exit_code if lacking else 0)
