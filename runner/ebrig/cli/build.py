"""`ebrig build`."""

import sys
from contextlib import suppress
from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ebrig.cli import options

_EB_ARGS = "ebrig.eb_args"


class CommandWithEasyBuildArguments(TyperCommand):
    """Sets aside what follows `--`, which the parser would take for more easyconfigs."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_EB_ARGS] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return ["[OPTIONS]", "EASYCONFIG...", "[-- EB_ARGS]"]


def build(
    context: typer.Context,
    easyconfigs: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="EASYCONFIG...", help="Files, folders, easystack files, or names that EasyBuild ships."
        ),
    ] = None,
    os: options.Os = None,
    arch: options.Arch = None,
    engine: options.Engine = None,
    easybuild: options.EasyBuild = None,
    easystack: Annotated[
        list[str] | None, typer.Option(metavar="FILE", help="Build what this file lists.")
    ] = None,
    base_image: options.BaseImage = None,
    bootstrap: options.Bootstrap = None,
    image: options.Image = None,
    recipe: options.Recipe = None,
    mirror: options.Mirror = None,
    ca_certificate: options.CaCertificate = None,
    proxy: options.Proxy = None,
    packages: options.Packages = None,
    apptainer_format: options.ApptainerFormat = None,
    network: options.Network = None,
    offline: options.Offline = None,
    sources: options.Sources = None,
    robot_path: options.RobotPath = None,
    env: options.Env = None,
    mount: options.Mount = None,
    prefix: options.Prefix = None,
    python: options.Python = None,
    optarch: options.Optarch = None,
    gpus: options.Gpus = None,
    timeout: options.Timeout = None,
    out: options.Out = None,
    cache_dir: options.CacheDir = None,
    github_user: options.GithubUser = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
    yes: options.Yes = False,
) -> None:
    """Build easyconfigs with their dependencies, and write a run directory.

    Arguments after -- go to EasyBuild.
    """
    flags = options.settings_among(locals())
    from ebrig.console.progress import showing_progress
    from ebrig.console.results import show_report
    from ebrig.model.request import BuildRequest
    from ebrig.reports import VIEWS
    from ebrig.workflows import build as building
    from ebrig.workflows.options import resolve

    eb_args = (*context.meta[_EB_ARGS], *(f"--easystack={path}" for path in easystack or []))
    request = BuildRequest(easyconfigs=tuple(easyconfigs or ()), eb_args=eb_args, options=resolve(flags))
    with showing_progress(verbose) as progress:
        report = building.build(request, progress)
    with suppress(OSError):  # after a hang-up there is no terminal, and the exit code still counts
        show_report(report, sys.stderr if as_json else sys.stdout)
    if as_json:
        print(VIEWS["json"](report), end="")
    raise typer.Exit(report.exit_code)
