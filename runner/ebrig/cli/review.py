"""`ebrig review`."""

import re
from typing import Annotated

from ebrig.cli import options
from ebrig.cli.invocation import Invocation
from ebrig.cli.matrix import Detach, executor_of, request_of
from ebrig.cli.options import argument, switch, taking
from ebrig.core.choices import AXES
from ebrig.core.errors import UsageError

_NOT_FOR_A_REVIEW = ("from_pr", "from_commit", "easystack", "easystack_entry", "ccache")
_PULL_REQUEST = re.compile(r"(?:#|https?://\S+/easybuild-easyconfigs/pull/)?([1-9]\d{0,8})(?:[/#?]\S*)?")


@taking(*(n for n in options.OF_A_BUILD if n not in _NOT_FOR_A_REVIEW), *options.OUTPUT, repeatable=AXES)
def review(
    call: Invocation,
    names: Annotated[list[str], argument("N", "Pull requests of easybuild-easyconfigs.")],
    post: Annotated[bool, switch("--post", "Comment on each pull request as soon as its runs end.")] = False,
    detach: Detach = False,
) -> None:
    """Build each of several pull requests alone, on each system, and show the verdicts in one table.

    Repeat --os to name more systems. The same command again builds only what has changed or has no verdict.
    The default of --out is ebrig-runs/review.
    """
    from ebrig.cli.console.review import show_review
    from ebrig.matrix.cell import ExecutionOptions
    from ebrig.matrix.review import reviewing

    numbers = list(dict.fromkeys(_number(word) for name in names for word in name.replace(",", " ").split()))
    if not numbers:
        raise UsageError("No pull request was named.", "Name some, as in: ebrig review 101 102")
    execution = ExecutionOptions(executor_of(call), detach, verbose=call.verbose)
    with call.progress() as progress:
        result = reviewing.review(numbers, request_of(call, None, None), execution, post, progress)
    call.finish(result, lambda _: show_review(result, post), result.exit_code, always=True)


def _number(word: str) -> int:
    if not (found := _PULL_REQUEST.fullmatch(word)):
        remedy = "Give its number or its address, as in: ebrig review 101 102"
        raise UsageError(f"'{word}' is not a pull request of easybuild-easyconfigs.", remedy)
    return int(found[1])
