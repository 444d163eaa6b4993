"""`ebrig render` and `ebrig image`."""

from pathlib import Path
from typing import Annotated

import typer

from ebrig.cli import options
from ebrig.cli.invocation import Invocation
from ebrig.cli.options import argument, option, switch, taking
from ebrig.core.choices import RECIPE_FORMATS

app = typer.Typer(help="Build, list, move and remove images.", no_args_is_help=True, rich_markup_mode=None)


@taking(*options.OF_A_RECIPE, "cache_dir")
def render(call: Invocation, form: Annotated[str, options.format_option(RECIPE_FORMATS)] = "docker") -> None:
    """Print the Dockerfile or Apptainer definition of an OS."""
    from ebrig.images import commands

    print(commands.render(call.options_with_system(), form), end="")


@app.command("build")
@taking(*options.OF_AN_IMAGE, "apptainer_format", "timeout", "as_json", "verbose")
def build_image(
    call: Invocation,
    rebuild: Annotated[bool, switch("--rebuild", "Get the base image again, and always build.")] = False,
) -> None:
    """Build the image of an OS unless it is up to date, and print its name."""
    from ebrig.images import commands

    with call.progress() as progress:
        image = commands.build(call.options_with_system(), progress, rebuild)
    call.finish(image, lambda _: print(image["reference"]))


@app.command()
@taking(*options.OF_AN_IMAGE, "verbose")
def save(
    call: Invocation,
    output: Annotated[Path, option("FILE", "A tar file, or a SIF file under Apptainer.", "--output", "-o")],
) -> None:
    """Write the image of an OS to a file, for another machine. It is built first if needed."""
    from ebrig.images import commands

    with call.progress() as progress:
        saved = commands.build(call.options_with_system(), progress, save_as=output.absolute())
    print(f"Saved {saved['reference']} as {output}")


@app.command()
@taking("engine", "apptainer_format", "cache_dir", "as_json", "verbose")
def load(call: Invocation, file: Annotated[Path, argument("FILE", "A file from ebrig image save.")]) -> None:
    """Load a saved image. Later builds for its OS use it."""
    from ebrig.images import commands

    with call.progress() as progress:
        image = commands.load(call.options(), file.absolute(), progress)
    call.finish(image, lambda _: print(image["reference"]))


@app.command("list")
@taking("engine", "cache_dir", "as_json")
def list_images(call: Invocation) -> None:
    """List the images that ebrig has built. The newest come first."""
    from ebrig.cli.console.host import show_images
    from ebrig.images import commands

    call.finish(commands.listing(call.options()), show_images)


@app.command()
@taking("engine", "cache_dir", "as_json", "yes")
def prune(
    call: Invocation,
    everything: Annotated[bool, switch("--all", "Remove the newest images too.")] = False,
    only_os: Annotated[str | None, option("ID", "Remove only images of this OS.", "--os")] = None,
) -> None:
    """Remove each image that has a newer one with the same OS, architecture and base image."""
    from ebrig.images import commands

    result = commands.prune(call.options(), everything, only_os, call.questions())
    lines = [*(f"Removed {reference}" for reference in result["removed"]), *result["kept"]]
    call.finish(
        result, lambda _: print("\n".join(lines) or "Nothing was removed."), 3 if result["kept"] else 0
    )
