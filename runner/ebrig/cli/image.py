"""`ebrig render` and `ebrig image`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ebrig.cli import options
from ebrig.model.choices import RECIPE_FORMATS

app = typer.Typer(help="Build, list, move and remove images.", no_args_is_help=True, rich_markup_mode=None)


@options.taking(*options.OF_A_RECIPE, "cache_dir")
def render(
    flags: options.Flags, recipe_format: Annotated[str, options.format_option(RECIPE_FORMATS)] = "docker"
) -> None:
    """Print the Dockerfile or Apptainer definition of an OS."""
    from ebrig.workflows import images
    from ebrig.workflows.options import resolve

    print(images.render(resolve(flags), recipe_format), end="")


@app.command("build")
@options.taking(*options.OF_AN_IMAGE, "apptainer_format", "timeout")
def build_image(
    flags: options.Flags,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Get the base again, and build even so.")
    ] = False,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Build the image of an OS, unless it is up to date, and print its name."""
    from ebrig.console.progress import showing_progress
    from ebrig.workflows import images
    from ebrig.workflows.options import resolve

    with showing_progress(verbose) as progress:
        image = images.build(resolve(flags), progress, rebuild)
    print(json.dumps(image, indent=2) if as_json else image["reference"])


@app.command()
@options.taking(*options.OF_AN_IMAGE)
def save(
    flags: options.Flags,
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A tar, or under Apptainer a SIF.")
    ],
    verbose: options.Verbose = False,
) -> None:
    """Write the image of an OS to a file for another machine, building it first if needed."""
    from ebrig.console.progress import showing_progress
    from ebrig.workflows import images
    from ebrig.workflows.options import resolve

    with showing_progress(verbose) as progress:
        saved = images.build(resolve(flags), progress, save_as=output.absolute())
    print(f"Saved {saved['reference']} as {output}")


@app.command()
@options.taking("engine", "apptainer_format", "cache_dir")
def load(
    flags: options.Flags,
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="What ebrig image save wrote, under any engine.")
    ],
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Take in a saved image. Builds for its OS then use it."""
    from ebrig.console.progress import showing_progress
    from ebrig.workflows import images
    from ebrig.workflows.options import without_system

    with showing_progress(verbose) as progress:
        image = images.load(without_system(flags), file.absolute(), progress)
    print(json.dumps(image, indent=2) if as_json else image["reference"])


@app.command("list")
@options.taking("engine", "cache_dir")
def list_images(flags: options.Flags, as_json: options.Json = False) -> None:
    """List the images that ebrig has built, the newest first."""
    from ebrig.console.results import show_table
    from ebrig.workflows import images
    from ebrig.workflows.options import without_system

    found = images.listing(without_system(flags))
    if as_json:
        print(json.dumps(found, indent=2))
    elif found:
        columns = ("reference", "os", "arch", "created", "base")
        show_table(
            [{**{c: image[c] for c in columns}, "size": f"{image['bytes'] / 1e6:.0f} MB"} for image in found]
        )
    else:
        print("ebrig has built no image with this engine.")


@app.command()
@options.taking("engine", "cache_dir")
def prune(
    flags: options.Flags,
    everything: Annotated[bool, typer.Option("--all", help="Remove the newest ones too.")] = False,
    only_os: Annotated[
        str | None, typer.Option("--os", metavar="ID", help="Only the images of this OS.")
    ] = None,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Remove the images that a newer one of the same OS, architecture and base has replaced."""
    from ebrig.console.questions import Terminal
    from ebrig.workflows import images
    from ebrig.workflows.options import without_system

    def ask(references: list[str]) -> bool:
        return Terminal(yes).confirm(f"Remove {', '.join(references)}?")

    result = images.prune(without_system(flags), everything, only_os, ask)
    lines = [*(f"Removed {reference}" for reference in result["removed"]), *result["kept"]]
    print(json.dumps(result, indent=2) if as_json else "\n".join(lines) or "Nothing was removed.")
    raise typer.Exit(3 if result["kept"] else 0)
