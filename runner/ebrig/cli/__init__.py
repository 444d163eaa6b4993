"""The command line. Commands import the other packages in their bodies, which keeps `--help` quick."""

import atexit
import gc
import signal
import sys
from typing import Annotated

import typer

from ebrig.cli import (
    build,
    bundle,
    cache,
    host,
    image,
    isolate,
    matrix,
    report,
    reproduce,
    review,
    site,
    site_changes,
    streams,
)
from ebrig.cli.invocation import PassingCommand
from ebrig.core.errors import EbrigError, as_host_error
from ebrig.core.resources import VERSION

app = typer.Typer(no_args_is_help=True, rich_markup_mode=None, pretty_exceptions_enable=False)
app.command(cls=PassingCommand)(build.build)
app.command(cls=PassingCommand)(build.plan)
app.command(cls=PassingCommand)(reproduce.reproduce)
app.command(cls=PassingCommand)(isolate.isolate)
app.command(cls=PassingCommand)(matrix.matrix)
app.command(cls=PassingCommand)(review.review)
app.command(hidden=True)(build.job)
app.command()(reproduce.diagnose)
app.command()(reproduce.compare)
app.command(cls=build.ShellCommand)(build.shell)
app.command()(bundle.export)
app.command()(bundle.verify)
app.command()(bundle.install)
app.command()(image.render)
app.command("os")(host.list_systems)
app.command()(host.doctor)
app.add_typer(image.app, name="image")
app.add_typer(cache.app, name="cache")
app.add_typer(report.app, name="report")
site.app.command()(site_changes.remove)
site.app.command()(site_changes.rollback)
app.add_typer(site.app, name="site")
app.add_typer(matrix.ci, name="ci")


def _print_version(wanted: bool) -> None:
    if wanted:
        print(f"ebrig {VERSION}")
        raise typer.Exit


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def root(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    """Build EasyBuild easyconfigs in a container of the OS that you choose, and report the result."""


def main() -> None:
    """The one place where errors become exit codes."""
    # Imports make many objects and no garbage. Searching them, also at the exit, slows a short command.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    streams.set_up()
    try:
        try:
            app(prog_name="ebrig")
        finally:
            streams.flush()
    except (EbrigError, OSError) as error:
        from ebrig.cli.console.results import show_error

        failure = error if isinstance(error, EbrigError) else as_host_error(error)
        show_error(failure)
        sys.exit(failure.exit_code)
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
