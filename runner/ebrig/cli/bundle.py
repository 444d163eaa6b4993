"""`ebrig export`, `ebrig verify` and `ebrig install`."""

import os
import sys
from functools import partial
from pathlib import Path
from typing import Annotated

from ebrig.cli import options
from ebrig.cli.invocation import Invocation
from ebrig.cli.options import argument, option, switch, taking
from ebrig.core.errors import UsageError, unknown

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


@taking(*(name for name in _OF_A_SITE if name != "arch"), "sign_key", *options.OUTPUT)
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


@taking(*_OF_A_SITE, "stack_module_path", "gpus", "out", *options.OUTPUT)
def verify(
    call: Invocation,
    path: Annotated[
        Path, argument("BUNDLE|PREFIX", "A file that ebrig export wrote, - for standard input, or a tree.")
    ],
    cpu: Annotated[
        str | None, option("NAME", "Run the programs on this CPU under qemu, such as zen2.")
    ] = None,
    host: Annotated[bool, switch("--host", "Check this machine instead. No software is run.")] = False,
    only: Annotated[
        list[str] | None, option("MODULE", "Of a tree, check only this and what it needs. Repeatable.")
    ] = None,
) -> None:
    """Check that a bundle or an installed tree works on an OS that has no compilers.

    It checks the libraries, modules and sanity commands, and writes a run directory. The default
    architecture is that of the software.
    """
    from ebrig.bundle.verify import verifying
    from ebrig.cli.console.bundles import show_verification
    from ebrig.site.verifying import InstalledTree

    if is_tree := str(path) != "-" and os.path.isdir(path):
        if (path / "request.json").exists():
            raise UsageError(
                f"{path} is a run directory.", "Make a bundle of it with ebrig export, and verify that."
            )
        finish_first(path)
    elif only:
        raise UsageError(f"--only is for a tree, and {path} is not a folder.", "Leave it out.")
    with call.progress() as progress:
        read_tree = partial(InstalledTree, path, only or (), host, progress) if is_tree else None
        report = verifying.verify(path, call.flags, host, cpu, progress, read_tree)
    call.finish(report, show_verification, report.exit_code, always=True)


@taking("prefix", "trust", "stack_module_path", "cache_dir", "as_json", "yes")
def install(
    call: Invocation,
    bundle: Bundle,
    root: Annotated[Path | None, option("DIR", "Put the prefix below this folder, for staging.")] = None,
    force: Annotated[bool, switch("--force", "Replace existing files that differ.")] = False,
    no_host_check: Annotated[bool, switch("--no-host-check", "Install even if it cannot run here.")] = False,
    dry_run: Annotated[bool, switch("--dry-run", "Say what would change, and write nothing.")] = False,
) -> None:
    """Install a bundle at the prefix that it was built for, after checking it and this host."""
    from ebrig.bundle.install import installing
    from ebrig.cli.console.bundles import exit_code_after, show_installed

    request = installing.InstallRequest(root, force, not no_host_check, dry_run)
    with call.progress(live=not call.options().after_install) as progress:
        installed = installing.install(bundle, request, call.flags, progress)
    if dry_run and installed.changes.replaced:
        from ebrig.site.tree import SiteTree

        tree = SiteTree(Path(installed.directory), call.options().stack_module_path)
        replaced = filter(None, map(tree.modules.get, installed.changes.replaced))
        through_aliases = tree.loading(installed.changes.replaced)
        dependants = {
            each.name for each in [*through_aliases, *tree.dependants([*replaced, *through_aliases])]
        }
        installed.dependants = sorted(dependants.difference(installed.changes.replaced))
    code = int(installed.status == "failed") or exit_code_after(installed.findings)
    call.finish(installed, show_installed, code, always=True)


def finish_first(prefix: Path) -> None:
    """A command that reads a tree should not find it halfway through a change that was killed."""
    from ebrig.bundle.install.changing import finish_interrupted

    for finding in finish_interrupted(prefix):
        print(f"{finding.message} {finding.advice or ''}".strip(), file=sys.stderr)
