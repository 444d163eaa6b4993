"""`ebrig build`, `ebrig plan` and `ebrig shell`."""

from typing import TYPE_CHECKING, Annotated

import typer

from ebrig.cli import options
from ebrig.cli.invocation import Invocation
from ebrig.cli.options import argument, option, taking

if TYPE_CHECKING:
    from ebrig.core.request import BuildRequest


@taking(*options.OF_A_BUILD, *options.OUTPUT)
def build(call: Invocation, easyconfigs: options.Easyconfigs = None) -> None:
    """Build easyconfigs and their dependencies, and write a run directory.

    The arguments after -- are passed to EasyBuild.
    """
    from ebrig.builds.command import build_and_report

    request = _request(call, easyconfigs)
    with call.progress() as progress:
        report = build_and_report(request, progress)
    call.finish_run(report)


@taking(*options.OF_A_BUILD, *options.OUTPUT)
def plan(call: Invocation, easyconfigs: options.Easyconfigs = None) -> None:
    """Show what a build would do and what would block it, without compiling.

    The exit code is 1 if anything is blocked. With --verbose, it lists every build and every blocker.
    """
    from ebrig.builds.plan.command import plan as make_plan
    from ebrig.cli.console.plan import show_plan

    request = _request(call, easyconfigs)
    with call.progress() as progress:
        summary = make_plan(request, progress)
    call.finish(summary, lambda _: show_plan(summary, everything=call.verbose), summary.exit_code)


@taking("engine", "network", "offline", "gpus", "env", "mount", "cache_dir", "yes")
def shell(
    call: Invocation,
    run: options.RunPath,
    easyconfig: Annotated[str | None, argument("EASYCONFIG", "The default is the first that failed.")] = None,
    command: Annotated[str | None, option("COMMAND", "Run only this command.", "--command", "-c")] = None,
) -> None:
    """Open a shell in a failed build's container, where the failed command ran."""
    from ebrig.builds.shell import shell as open_shell

    with call.progress(live=False) as progress:
        raise typer.Exit(open_shell(run, easyconfig, command, call.flags, progress, call.questions()))


def _request(call: Invocation, easyconfigs: list[str] | None) -> "BuildRequest":
    from ebrig.core.request import BuildRequest

    return BuildRequest(
        easyconfigs=easyconfigs or (), eb_args=call.eb_args, options=call.options_with_system()
    )
