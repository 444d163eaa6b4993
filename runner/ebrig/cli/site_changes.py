"""`ebrig site remove` and `ebrig site rollback`."""

from typing import Annotated

from ebrig.cli.invocation import Invocation
from ebrig.cli.options import argument, switch, taking
from ebrig.cli.site import Prefix

_FLAGS = ("stack_module_path", "as_json", "yes")


@taking(*_FLAGS)
def remove(
    call: Invocation,
    prefix: Prefix,
    modules: Annotated[list[str], argument("MODULE...", "Modules with their versions, such as zlib/1.3.")],
) -> None:
    """Remove modules with their software, links and aliases, unless others need them."""
    from ebrig.cli.console.bundles import exit_code_after, show_removed
    from ebrig.site import removing

    removed = removing.remove(prefix.resolve(), modules, call.options(), call.questions())
    call.finish(removed, show_removed, exit_code_after(removed.findings), always=True)


@taking(*_FLAGS)
def rollback(
    call: Invocation,
    prefix: Prefix,
    forget: Annotated[bool, switch("--forget", "Leave the change, and free what is kept for this.")] = False,
) -> None:
    """Take back the last install or removal."""
    from ebrig.cli.console.bundles import exit_code_after, show_rolled_back
    from ebrig.site.rollback import roll_back

    result = roll_back(prefix.resolve(), forget, call.options(), call.questions())
    call.finish(result, show_rolled_back, exit_code_after(result.findings), always=True)
