"""`ebrig export`, `ebrig verify` and `ebrig install`."""

from pathlib import Path
from typing import Annotated

from ebrig.cli import options
from ebrig.cli.invocation import Invocation
from ebrig.cli.options import argument, option, switch, taking
from ebrig.core.errors import unknown

_FORMATS = ("bundle", "sif", "oci")
_OF_A_SITE = (
    *options.OF_AN_IMAGE,
    "image",
    "apptainer_format",
    "stack",
    "offline",
    "timeout",
    "env",
    "not_secret",
)
Bundle = Annotated[Path, argument("BUNDLE", "A file that ebrig export wrote, or - for standard input.")]


@taking(*(name for name in _OF_A_SITE if name != "arch"), *options.OUTPUT)
def export(
    call: Invocation,
    run: options.RunPath,
    output: Annotated[Path, option("FILE", "NAME.tar.zst, NAME.tar.gz, or an image file.", "--output", "-o")],
    form: Annotated[str | None, option("|".join(_FORMATS), "The default follows FILE.", "--format")] = None,
    only: Annotated[
        list[str] | None,
        option("EASYCONFIG", "Pack only this build, also from a run that failed. Repeatable."),
    ] = None,
    no_deps: Annotated[bool, switch("--no-deps", "Leave out all dependencies, and list them.")] = False,
    allow_partial: Annotated[bool, switch("--allow-partial", "Also accept a partial run.")] = False,
    force: Annotated[bool, switch("--force", "Replace FILE if it exists.")] = False,
) -> None:
    """Pack the software of a run, with its run-time dependencies and modules.

    --env and the image options apply only to the formats sif and oci. The default system is that of the run.
    """
    from ebrig.bundle.export import exporting
    from ebrig.cli.console.bundles import show_exported

    if form not in (None, *_FORMATS):
        raise unknown("format", str(form), _FORMATS)
    request = exporting.ExportRequest(output, form, not no_deps, allow_partial, force, only or ())
    with call.progress() as progress:
        exported = exporting.export(run, request, call.flags, progress)
    call.finish(exported, show_exported, 0 if exported.file else 1, always=True)


@taking(*_OF_A_SITE, "gpus", "out", *options.OUTPUT)
def verify(
    call: Invocation,
    bundle: Bundle,
    cpu: Annotated[
        str | None, option("NAME", "Run the programs on this CPU under qemu, such as zen2.")
    ] = None,
    host: Annotated[
        bool, switch("--host", "Check this machine instead. Nothing in the bundle is run.")
    ] = False,
) -> None:
    """Check that a bundle works on an OS that has no compilers.

    It checks the libraries, modules and sanity commands, and writes a run directory. The default
    architecture is that of the bundle.
    """
    from ebrig.bundle.verify import verifying
    from ebrig.cli.console.bundles import show_verification

    with call.progress() as progress:
        report = verifying.verify(bundle, call.flags, host, cpu, progress)
    call.finish(report, show_verification, report.exit_code, always=True)


@taking("prefix", "cache_dir", "as_json", "yes")
def install(
    call: Invocation,
    bundle: Bundle,
    root: Annotated[Path | None, option("DIR", "Put the prefix below this folder, for staging.")] = None,
    force: Annotated[bool, switch("--force", "Replace existing files that differ.")] = False,
    no_host_check: Annotated[bool, switch("--no-host-check", "Install even if it cannot run here.")] = False,
) -> None:
    """Install a bundle at the prefix that it was built for, after checking it and this host."""
    from ebrig.bundle.install.installing import install as install_bundle
    from ebrig.cli.console.bundles import show_installed

    with call.progress() as progress:
        installed = install_bundle(bundle, call.flags, root, force, not no_host_check, progress)
    call.finish(installed, show_installed, int(installed.status == "failed"), always=True)
