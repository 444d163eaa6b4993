"""`ebrig build`, `ebrig plan` and `ebrig shell`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer
from typer.core import TyperCommand

from ebrig.cli import options
from ebrig.cli.invocation import Invocation
from ebrig.cli.options import argument, option, switch, taking
from ebrig.core.errors import UsageError

if TYPE_CHECKING:
    from ebrig.core.request import BuildRequest


@taking(*options.OF_A_BUILD, *options.OUTPUT)
def build(
    call: Invocation,
    easyconfigs: options.Easyconfigs = None,
    resume: Annotated[
        Path | None, option("RUN", "Go on from the step at which this earlier run failed.")
    ] = None,
    detach: Annotated[bool, switch("--detach", "Do not wait for the Slurm jobs.")] = False,
    collect: Annotated[
        bool, switch("--collect", "Wait for the jobs in --out, and write the report.")
    ] = False,
) -> None:
    """Build easyconfigs and their dependencies, and write a run directory.

    With --executor slurm, each easyconfig that is not cached gets a job.
    The arguments after -- are passed to EasyBuild.
    """
    from ebrig.builds.building import build_and_report, with_its_executor

    if collect:
        _as_jobs(call, None, detach)
    request = request_of(call, easyconfigs).replace(resume=resume and resume.absolute())
    if detach and request.options.executor == "local":
        raise UsageError("--detach works only with Slurm.", "Add --executor slurm.")
    if detach and with_its_executor(request).options.executor != "local":
        _as_jobs(call, request, detach)
    with call.progress() as progress:
        report = build_and_report(request, progress)
    call.finish_run(report)


def _as_jobs(call: Invocation, request: "BuildRequest | None", detach: bool) -> NoReturn:
    """With no request, it collects."""
    from ebrig.builds.cluster import attending as cluster
    from ebrig.cli.console.jobs import show_unfinished

    with call.progress() as progress:
        if request:
            result = cluster.submit(request, progress, detaches=detach)
        elif out := call.options().out:
            result = cluster.collect(out, progress, detach)
        else:
            raise UsageError("--collect needs the run directory.", "Give it with --out.")
    if isinstance(result, cluster.Unfinished):
        call.finish(result, show_unfinished, always=True)
    call.finish_run(result)


def job(graph: Path, name: str) -> None:
    """Do the work of one job. ebrig gives this command to the runner."""
    from ebrig.builds.job import perform
    from ebrig.cli.console.progress import PlainProgress
    from ebrig.jobs.graph import JobGraph

    code = perform(graph, name, PlainProgress)
    if JobGraph.is_at(graph) and JobGraph(graph).record.is_followed_up:
        from ebrig.matrix.review.posting import after_job

        after_job(graph, name, PlainProgress(False))
    raise typer.Exit(code)


@taking(*options.OF_A_BUILD, *options.OUTPUT)
def plan(call: Invocation, easyconfigs: options.Easyconfigs = None) -> None:
    """Show what a build would do and what would block it, without compiling.

    The exit code is 1 if anything is blocked. With --verbose, it lists every build and every blocker.
    """
    from ebrig.builds.plan_only import plan as make_plan
    from ebrig.cli.console.plan import show_plan

    request = request_of(call, easyconfigs)
    with call.progress() as progress:
        summary = make_plan(request, progress)
    call.finish(summary, lambda _: show_plan(summary, everything=call.verbose), summary.exit_code)


@taking("engine", "network", "offline", "gpus", "env", "mount", "packages", "cache_dir", "yes")
def shell(
    call: Invocation,
    run: options.RunPath,
    easyconfig: Annotated[str | None, argument("EASYCONFIG", "The default is the first that failed.")] = None,
    command: Annotated[str | None, option("COMMAND", "Run only this command.", "--command", "-c")] = None,
    patch: Annotated[
        Path | None, option("FILE", "Afterwards, write the edits of the sources as a patch.")
    ] = None,
) -> None:
    """Open a shell in a failed build's container, where the failed command ran.

    It has the commands module and eb. --packages adds programs for this shell alone.
    """
    from ebrig.builds.shell.reopening import ShellRequest
    from ebrig.builds.shell.reopening import shell as open_shell

    request = ShellRequest(run, easyconfig, command, patch)
    with call.progress(live=False) as progress:
        raise typer.Exit(open_shell(request, call.flags, progress, call.questions()))


class ShellCommand(TyperCommand):
    """Takes `--packages gdb vim`, up to the next option, run directory or easyconfig."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        words: list[str] = []
        for word in args:
            is_other = (
                word.startswith("-") or word.endswith(".eb") or "/" in word or Path(word, "logs").is_dir()
            )
            words += ["--packages", word] if words[-2:-1] == ["--packages"] and not is_other else [word]
        return super().parse_args(ctx, words)


def request_of(call: Invocation, easyconfigs: list[str] | None) -> "BuildRequest":
    from ebrig.core.request import BuildRequest

    return BuildRequest(
        easyconfigs=easyconfigs or (), eb_args=call.eb_args, options=call.options_with_system()
    ).with_eb_args_of_settings()
