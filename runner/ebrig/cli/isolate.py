"""`ebrig isolate`."""

from pathlib import Path
from typing import Annotated

import typer

from ebrig.cli import options
from ebrig.cli.invocation import Invocation
from ebrig.cli.options import argument, option, switch, taking
from ebrig.core.choices import DEFAULT_REPEAT
from ebrig.core.errors import UsageError

_SIDES = "Two run directories or reports, or only the one that failed. An easyconfig may follow them."
_REPEAT = f"Build each half of the proof this often. The default is {DEFAULT_REPEAT}."


@taking(
    *(
        name
        for name in options.OF_A_BUILD
        if name not in ("reuse", "keep_deps", "easystack_entry", "baseline", "requested_env")
    ),
    *options.OUTPUT,
)
def isolate(
    call: Invocation,
    sides: Annotated[list[str], argument("[PASSING] FAILING", _SIDES)],
    dry_run: Annotated[
        bool, switch("--dry-run", "List the differences and the likely cost, and build nothing.")
    ] = False,
    budget: Annotated[
        str | None, option("TIME", "End after this long, such as 8h, with what is known by then.")
    ] = None,
    repeat: Annotated[
        int, typer.Option(metavar="N", min=1, max=100, help=_REPEAT, show_default=False)
    ] = DEFAULT_REPEAT,
    their_log: Annotated[
        Path | None, option("FILE", "The log of the failed build, if FAILING is a report.")
    ] = None,
) -> None:
    """Find and prove the smallest set of differences that turns a passing build into the failing one.

    Each option that you give applies to both sides. The exit code is 1 if the search is inconclusive.
    """
    from ebrig.cli.console.isolation import show_isolation
    from ebrig.core.request import seconds_in
    from ebrig.isolate import isolating
    from ebrig.reproduce.attempt import Overrides

    try:
        seconds = None if budget is None else seconds_in(budget)
    except ValueError as error:
        raise UsageError(f"--budget: {error}") from None
    easyconfigs = [name for name in sides if name.endswith(".eb") and not Path(name).is_dir()]
    overrides = Overrides(call.flags, easyconfigs, call.eb_args, None)
    sources = [name for name in sides if name not in easyconfigs]
    request = isolating.IsolateRequest(sources, overrides, their_log, repeat, seconds, dry_run)
    with call.progress(live=False) as progress:
        result = isolating.isolate(request, progress, call.questions())
    call.finish(result, show_isolation, result.exit_code, always=True)
