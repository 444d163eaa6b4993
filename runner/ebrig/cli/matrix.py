"""`ebrig matrix` and `ebrig ci`."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ebrig.cli import options
from ebrig.cli.invocation import Invocation, PassingCommand
from ebrig.cli.options import argument, option, switch, taking
from ebrig.core.choices import AXES, EXECUTORS
from ebrig.core.errors import HostError, UsageError, unknown

if TYPE_CHECKING:
    from ebrig.matrix.cell import MatrixRequest

ci = typer.Typer(help="Print a matrix as a CI pipeline.", no_args_is_help=True, rich_markup_mode=None)
_Names = Annotated[list[str] | None, argument("[FILE.toml] [EASYCONFIG...]", "The default is ebrig.toml.")]
_Only = Annotated[list[str] | None, option("CELL", "Select cells by name, pattern, value or AXIS=VALUE,...")]
Detach = Annotated[bool, switch("--detach", "Do not wait for the Slurm jobs.")]
_Changed = Annotated[
    str | None, option("REF", "Build the easyconfigs affected by changes since this commit.")
]
_Dependants = Annotated[bool, switch("--dependants", "With --changed, also build what depends on a change.")]
_Split = Annotated[bool, switch("--split", "Give each easyconfig that is not cached a job of its own.")]
_PREPARE = "Only download what the cells need. --no-prepare submits jobs without doing that first."


@taking(*options.OF_A_BUILD, *options.OUTPUT, repeatable=AXES)
def matrix(
    call: Invocation,
    names: _Names = None,
    only: _Only = None,
    changed: _Changed = None,
    dependants: _Dependants = False,
    listing: Annotated[bool, switch("--list", "List the cells, and build nothing.")] = False,
    split: _Split = False,
    resume: Annotated[bool, switch("--resume", "Run the cells in --out that have no result yet.")] = False,
    detach: Detach = False,
    collect: Annotated[
        bool, switch("--collect", "Wait for the jobs, and merge the reports in --out.")
    ] = False,
    prepare: Annotated[bool | None, switch("--prepare/--no-prepare", _PREPARE)] = None,
    cell: Annotated[str | None, option("NAME", "Run only this cell, as a single build into --out.")] = None,
    # Printed pipelines pass these. A part is NAME with --cell, and CELL/NAME with --collect.
    part: Annotated[list[str] | None, typer.Option(hidden=True)] = None,
    cpu_only: Annotated[bool, typer.Option("--cpu-only", hidden=True)] = False,
    passed_in: Annotated[Path | None, typer.Option(hidden=True)] = None,
    default_os: Annotated[str | None, typer.Option(hidden=True)] = None,
    default_arch: Annotated[str | None, typer.Option(hidden=True)] = None,
) -> None:
    """Build on every system of a matrix, on this host or on Slurm, and merge the reports.

    Repeat --os, --arch, --easybuild, --optarch or --gpus to make an axis. Each combination is a cell.
    """
    from ebrig.cli.console.matrix import show_matrix, show_prepared
    from ebrig.cli.console.results import say
    from ebrig.matrix import commands, views
    from ebrig.matrix.cell import CellJob, ExecutionOptions
    from ebrig.matrix.changed import selection

    actions = {
        "--list": listing,
        "--resume": resume,
        "--collect": collect,
        "--prepare": prepare,
        "--cell": cell,
    }
    if len(chosen := [flag for flag in actions if actions[flag]]) > 1:
        raise UsageError(f"{' and '.join(chosen)} exclude each other.", "Use only one of them.")
    if ((passed_in or cpu_only) and not cell) or (part and not (cell or collect)):
        raise UsageError(
            "--part, --cpu-only and --passed-in are for one job of a pipeline.", "Add --cell NAME."
        )
    executor = None if cell else executor_of(call)
    request = request_of(call, names, only, changed, dependants, os=default_os, arch=default_arch)
    execution = ExecutionOptions(executor, detach, prepare is not False, call.verbose, split)
    with call.progress() as progress:
        request = selection.narrowed(request, progress, only_whether=collect)
    if listing:
        _list(call, request)
    with call.progress() as progress:
        if cell:
            job = CellJob(cell, tuple(part or ()), cpu_only, passed_in and passed_in.absolute())
            own_report = commands.one_cell(request, job, progress)
        elif prepare:
            lacking = commands.prepare_only(request, execution, progress)
        elif collect:
            result = commands.collect(request, execution, progress, part or ())
        else:
            result = (commands.resume if resume else commands.start)(request, execution, progress)
    if cell and own_report:
        call.finish_run(own_report)
    if cell:
        call.finish(None, lambda _: say([f"No easyconfig has changed since {changed}."]), always=True)
    if prepare:
        call.finish(
            {"findings": lacking},
            lambda _: show_prepared(lacking),
            HostError.exit_code * bool(lacking),
            always=True,
        )
    report = result.report
    is_detached = detach and not report.signal and bool(report.counts.keys() & {"pending", "running"})
    code = 0 if is_detached and not collect and "error" not in report.counts else report.exit_code
    document = json.loads(views.as_json(report)) if call.as_json else None
    call.finish(document, lambda _: show_matrix(report, result.directory, is_detached), code, always=True)


@ci.command(cls=PassingCommand)
@taking(*(name for name in options.OF_A_BUILD if name != "out"), repeatable=AXES)
def gitlab(
    call: Invocation,
    names: _Names = None,
    only: _Only = None,
    changed: _Changed = None,
    dependants: _Dependants = False,
    split: _Split = False,
    export: Annotated[bool, switch("--export", "Add jobs that make a bundle of what passed.")] = False,
) -> None:
    """Print a GitLab pipeline with a job for each cell, and a job that merges their reports.

    With --split, it plans each cell on this host, which then needs a container engine.
    """
    from ebrig.matrix.changed import selection
    from ebrig.matrix.ci.gitlab import gitlab as pipeline

    with call.progress(live=False) as progress:
        request = selection.narrowed(request_of(call, names, only, changed, dependants), progress)
        print(pipeline(request, progress, split, export), end="")


@ci.command(cls=PassingCommand)
@taking(*(name for name in options.OF_A_BUILD if name != "out"), repeatable=AXES)
def github(
    call: Invocation,
    names: _Names = None,
    only: _Only = None,
    changed: Annotated[
        str | None, option("REF", "In a pull request, build only what changed since this branch.")
    ] = None,
    dependants: _Dependants = False,
) -> None:
    """Print a GitHub Actions workflow with a job for each cell, and a job that merges their reports."""
    from ebrig.matrix.ci.github import github as workflow

    with call.progress(live=False) as progress:
        print(workflow(request_of(call, names, only, changed, dependants), progress), end="")


@ci.command(hidden=True)
def annotations(run: options.RunPath) -> None:
    """Print the commands with which GitHub Actions marks the easyconfigs that failed in a run."""
    from ebrig.builds.journal import load_report
    from ebrig.matrix.ci.annotations import annotations as commands

    for line in commands(load_report(run), Path.cwd()):
        print(line)


def executor_of(call: Invocation) -> str | None:
    """It is about the cells, so it leaves the flags that each of them gets."""
    executor: str | None = call.flags.pop("executor", None)
    if executor not in (None, *EXECUTORS):
        raise unknown("executor", str(executor), EXECUTORS)
    return executor


def request_of(
    call: Invocation,
    names: list[str] | None,
    only: list[str] | None,
    changed: str | None = None,
    dependants: bool = False,
    **defaults: str | None,
) -> "MatrixRequest":
    from ebrig.matrix.cell import MatrixRequest

    files = [name for name in names or () if name == "-" or name.lower().endswith(".toml")]
    if len(files) > 1:
        raise UsageError(f"{' and '.join(files)} are both matrix files.", "Name only one.")
    return MatrixRequest(
        file=(Path(files[0]) if files == ["-"] else Path(files[0]).absolute()) if files else None,
        easyconfigs=tuple(name for name in names or () if name not in files),
        eb_args=call.eb_args,
        axes={axis: call.flags[axis] for axis in AXES if axis in call.flags},
        flags={name: value for name, value in call.flags.items() if name not in AXES},
        defaults={axis: value for axis, value in defaults.items() if value},
        only=tuple(only or ()),
        changed=changed,
        dependants=dependants,
    )


def _list(call: Invocation, request: "MatrixRequest") -> None:
    from ebrig.cli.console.matrix import show_cells
    from ebrig.cli.console.results import say
    from ebrig.matrix.expansion import Matrix

    expanded = Matrix(request)
    cells = expanded.picked(expanded.cells())
    if request.changed is not None:
        found = [
            f"Affected: {name}"
            for name in [*expanded.request.easyconfigs, *request.flags.get("easystack_entry", ())]
        ]
        with call.for_people():
            say(found or [f"No easyconfig has changed since {request.changed}."])
    rows = [cell.describe() | {"easyconfigs": cell.request.easyconfigs} for cell in cells]
    call.finish(rows, lambda _: show_cells(cells))
