"""`ebrig site`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from ebrig.cli import options
from ebrig.cli.build import request_of
from ebrig.cli.bundle import finish_first
from ebrig.cli.invocation import Invocation, PassingCommand
from ebrig.cli.options import argument, switch, taking

if TYPE_CHECKING:
    from ebrig.site.tree import SiteTree

app = typer.Typer(help="Examine and change an installed tree.", no_args_is_help=True, rich_markup_mode=None)
Prefix = Annotated[Path, argument("PREFIX", "The folder that holds software/ and modules/.")]


@app.command("list")
@taking("stack_module_path", "as_json")
def list_modules(call: Invocation, prefix: Prefix) -> None:
    """List the modules of a tree, with the commit, the time and the OS of each."""
    from ebrig.cli.console.site import show_modules
    from ebrig.site.listing import listing

    call.finish({"modules": listing(_tree(call, prefix))}, show_modules)


@app.command(cls=PassingCommand)
@taking(*options.OF_A_BUILD, *options.OUTPUT)
def status(
    call: Invocation,
    folder: Prefix,  # --prefix is an option of a plan
    easyconfigs: options.Easyconfigs = None,
    hashes: Annotated[bool, switch("--hashes", "Hash every file, whatever its size and time.")] = False,
) -> None:
    """Compare a tree with easyconfigs or an easystack, and its files with their records.

    The exit code is 1 if a module is missing, outdated or modified. With --verbose, it lists every module.
    """
    from ebrig.cli.console.site import show_status
    from ebrig.site.status import status_of

    tree, request = _tree(call, folder), request_of(call, easyconfigs)
    with call.progress() as progress:
        result = status_of(tree, request, hashes, progress)
    call.finish(result, lambda _: show_status(result, everything=call.verbose), result.exit_code)


@app.command()
@taking("stack_module_path", "as_json")
def uses(
    call: Invocation,
    prefix: Prefix,
    name: Annotated[str, argument("NAME", "Software, a module, an extension or a shared library.")],
) -> None:
    """List the modules that use something, directly or not."""
    from ebrig.cli.console.site import show_users
    from ebrig.site.users import users_of

    call.finish({"modules": users_of(_tree(call, prefix), name)}, lambda found: show_users(found, name))


@app.command()
@taking("stack_module_path", "as_json")
def sbom(call: Invocation, prefix: Prefix) -> None:
    """Print a software bill of materials of a tree, in CycloneDX JSON."""
    from ebrig.site.sbom import of_tree

    print(of_tree(_tree(call, prefix)), end="")


def _tree(call: Invocation, prefix: Path) -> "SiteTree":
    from ebrig.site.tree import tree_with_modules

    finish_first(prefix)
    return tree_with_modules(prefix, call.options().stack_module_path)
