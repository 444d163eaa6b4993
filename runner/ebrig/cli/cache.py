"""`ebrig cache`."""

from pathlib import Path
from typing import Annotated

import typer

from ebrig.cli.invocation import Invocation
from ebrig.cli.options import argument, option, switch, taking

_OF_A_PUSH = ("remote_cache", "trust", "sign_key", "push_licensed", "own_image")
app = typer.Typer(
    help="List, check, push and remove cached builds.", no_args_is_help=True, rich_markup_mode=None
)


@app.command("list")
@taking("cache_dir", "as_json")
def list_entries(call: Invocation) -> None:
    """List the cached builds. The most recently used come first."""
    from ebrig.cache.commands import listing
    from ebrig.cli.console.cache import show_entries

    call.finish(listing(call.options()), show_entries)


@app.command()
@taking("cache_dir", "as_json")
def verify(call: Invocation) -> None:
    """Check the files of every cached build against their hashes.

    The exit code is 1 if an entry is damaged. The next run that needs that entry builds it again.
    """
    from ebrig.cache import commands
    from ebrig.cli.console.cache import show_verification

    with call.progress() as progress:
        result = commands.verify(call.options(), progress)
    call.finish(result, show_verification, 1 if result["damaged"] else 3 if "not_permitted" in result else 0)


@app.command()
@taking(*_OF_A_PUSH, "engine", "proxy", "ca_certificate", "cache_dir", "as_json", "verbose")
def push(
    call: Invocation,
    run: Annotated[Path | None, argument("RUN", "A run directory. The default is the whole cache.")] = None,
) -> None:
    """Upload cached builds, with their images, to the first remote cache.

    The exit code is 3 if anything could not be pushed.
    """
    from ebrig.builds.remote.pushing import push_command
    from ebrig.cli.console.cache import show_pushing

    with call.progress(live=False) as progress:
        result = push_command(run, call.options(), progress)
    call.finish(
        result, show_pushing, 3 if any(each.kind == "push-failed" for each in result["findings"]) else 0
    )


@app.command()
@taking("cache_dir", "as_json", "yes")
def prune(
    call: Invocation,
    older_than: Annotated[
        str | None, option("TIME", "Remove entries unused for this long, such as 30d.")
    ] = None,
    max_size: Annotated[str | None, option("SIZE", "Shrink the cache to this size, such as 50G.")] = None,
    everything: Annotated[bool, switch("--all", "Remove all entries.")] = False,
) -> None:
    """Remove the cached builds that were used least recently. An entry that a run is using stays."""
    from ebrig.cache import commands
    from ebrig.cli.console.cache import show_pruning

    result = commands.prune(call.options(), older_than, max_size, everything, call.questions())
    call.finish(result, show_pruning, 3 if "not_permitted" in result else 0)
