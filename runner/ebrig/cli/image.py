"""`ebrig render` and `ebrig image`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ebrig.cli import options
from ebrig.model.choices import RECIPE_FORMATS

app = typer.Typer(help="Build, list, move and remove images.", no_args_is_help=True, rich_markup_mode=None)


def render(
    os: options.Os = None,
    arch: options.Arch = None,
    recipe_format: Annotated[str, options.format_option(RECIPE_FORMATS)] = "docker",
    base_image: options.BaseImage = None,
    bootstrap: options.Bootstrap = None,
    recipe: options.Recipe = None,
    mirror: options.Mirror = None,
    ca_certificate: options.CaCertificate = None,
    packages: options.Packages = None,
    cache_dir: options.CacheDir = None,
) -> None:
    """Print the Dockerfile or Apptainer definition of an OS."""
    flags = options.settings_among(locals())
    from ebrig.workflows import images
    from ebrig.workflows.options import resolve

    print(images.render(resolve(flags), recipe_format), end="")


@app.command("build")
def build_image(
    os: options.Os = None,
    arch: options.Arch = None,
    engine: options.Engine = None,
    base_image: options.BaseImage = None,
    bootstrap: options.Bootstrap = None,
    recipe: options.Recipe = None,
    mirror: options.Mirror = None,
    ca_certificate: options.CaCertificate = None,
    packages: options.Packages = None,
    apptainer_format: options.ApptainerFormat = None,
    proxy: options.Proxy = None,
    network: options.Network = None,
    timeout: options.Timeout = None,
    cache_dir: options.CacheDir = None,
    rebuild: Annotated[
        bool, typer.Option("--rebuild", help="Get the base again, and build even so.")
    ] = False,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Build the image of an OS, unless it is up to date, and print its name."""
    flags = options.settings_among(locals())
    from ebrig.console.progress import showing_progress
    from ebrig.workflows import images
    from ebrig.workflows.options import resolve

    with showing_progress(verbose) as progress:
        image = images.build(resolve(flags), progress, rebuild)
    print(json.dumps(image, indent=2) if as_json else image["reference"])


@app.command()
def save(
    output: Annotated[
        Path, typer.Option("--output", "-o", metavar="FILE", help="A tar, or under Apptainer a SIF.")
    ],
    os: options.Os = None,
    arch: options.Arch = None,
    engine: options.Engine = None,
    base_image: options.BaseImage = None,
    bootstrap: options.Bootstrap = None,
    recipe: options.Recipe = None,
    mirror: options.Mirror = None,
    ca_certificate: options.CaCertificate = None,
    packages: options.Packages = None,
    proxy: options.Proxy = None,
    network: options.Network = None,
    cache_dir: options.CacheDir = None,
    verbose: options.Verbose = False,
) -> None:
    """Write the image of an OS to a file for another machine, building it first if needed."""
    flags = options.settings_among(locals())
    from ebrig.console.progress import showing_progress
    from ebrig.workflows import images
    from ebrig.workflows.options import resolve

    with showing_progress(verbose) as progress:
        saved = images.build(resolve(flags), progress, save_as=output.absolute())
    print(f"Saved {saved['reference']} as {output}")


@app.command()
def load(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="What ebrig image save wrote, under any engine.")
    ],
    engine: options.Engine = None,
    apptainer_format: options.ApptainerFormat = None,
    cache_dir: options.CacheDir = None,
    as_json: options.Json = False,
    verbose: options.Verbose = False,
) -> None:
    """Take in a saved image. Builds for its OS then use it."""
    flags = options.settings_among(locals())
    from ebrig.console.progress import showing_progress
    from ebrig.workflows import images
    from ebrig.workflows.options import without_system

    with showing_progress(verbose) as progress:
        image = images.load(without_system(flags), file.absolute(), progress)
    print(json.dumps(image, indent=2) if as_json else image["reference"])


@app.command("list")
def list_images(
    engine: options.Engine = None, cache_dir: options.CacheDir = None, as_json: options.Json = False
) -> None:
    """List the images that ebrig has built, the newest first."""
    flags = options.settings_among(locals())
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
def prune(
    everything: Annotated[bool, typer.Option("--all", help="Remove the newest ones too.")] = False,
    only_os: Annotated[
        str | None, typer.Option("--os", metavar="ID", help="Only the images of this OS.")
    ] = None,
    engine: options.Engine = None,
    cache_dir: options.CacheDir = None,
    yes: options.Yes = False,
    as_json: options.Json = False,
) -> None:
    """Remove the images that a newer one of the same OS, architecture and base has replaced."""
    flags = options.settings_among(locals())
    from ebrig.console.results import confirm
    from ebrig.workflows import images
    from ebrig.workflows.options import without_system

    def ask(references: list[str]) -> bool:
        return confirm(f"Remove {', '.join(references)}?", yes)

    result = images.prune(without_system(flags), everything, only_os, ask)
    lines = [*(f"Removed {reference}" for reference in result["removed"]), *result["kept"]]
    print(json.dumps(result, indent=2) if as_json else "\n".join(lines) or "Nothing was removed.")
    raise typer.Exit(3 if result["kept"] else 0)
