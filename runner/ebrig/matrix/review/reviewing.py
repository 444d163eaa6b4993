"""The command, from its checks to its last comment."""

from collections.abc import Sequence
from pathlib import Path

from ebrig.builds.resolve.checks import variables
from ebrig.core.errors import UsageError
from ebrig.core.files.outputs import RUNS
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress
from ebrig.easybuild import configuration
from ebrig.matrix import commands
from ebrig.matrix.cell import Cell, ExecutionOptions, MatrixRequest
from ebrig.matrix.directory import MatrixDirectory
from ebrig.matrix.expansion import Matrix
from ebrig.matrix.points import check_size
from ebrig.matrix.review import directory as folders
from ebrig.matrix.review import fetching, posting
from ebrig.matrix.review.repeating import EarlierReview
from ebrig.matrix.review.result import Review, summary
from ebrig.matrix.run import MatrixRun
from ebrig.reports.github.api import GitHub, tokens

_NAME_EASYCONFIGS = ("from-pr", "from-commit", "easystack")


def review(
    numbers: Sequence[int],
    request: MatrixRequest,
    execution: ExecutionOptions,
    posts: bool,
    progress: Progress,
) -> Review:
    matrix = Matrix(request)
    systems = _systems(matrix, posts)
    check_size(len(numbers) * len(systems))
    record = commands.as_executed(commands.record_of(matrix, []).replace(is_review=True), execution)
    options = systems[0].request.options
    directory = MatrixDirectory(options.out or Path(RUNS, "review").absolute())
    if not (earlier := directory.load()) or not earlier.is_review:
        MatrixDirectory.check_unused(directory.path)
    if posts:
        posting.check_token(GitHub(options))
    pull_requests = list(fetching.described(numbers, options))
    with (watchdog := Watchdog()).catching_signals():
        commands.settle(record, systems, progress, watchdog)
        for each in pull_requests:
            reports = folders.verdicts_in(directory.path / str(each.number))
            each.earlier_easyblocks = reports[0].easybuild.easyblock_prs if reports else []
        fetching.pin(pull_requests, [cell.request.options for cell in systems], progress, watchdog.check)
        directory.logs.mkdir(parents=True, exist_ok=True)
        with directory.held():
            before = EarlierReview(directory, directory.load() or record, progress, watchdog)
            record, again = before.brought_up_to_date(record, pull_requests, systems)
            posting.post_those_due(directory, record.cells, [*again, *before.under_way], options)
            result = MatrixRun(directory, record, progress, watchdog).run(matrix, again, execution)
            reviewed = summary(directory, record.cells, result.report, pull_requests)
    posting.post_the_rest(reviewed, record.cells, options, posts and not result.report.signal)
    return reviewed


def _systems(matrix: Matrix, posts: bool) -> list[Cell]:
    """Whatever the settings say, no pull request gets the compiler cache, which others would read."""
    cells = [
        cell.replace(posts=posts, request=cell.request.with_options(ccache=False).replace(easyconfigs=()))
        for cell in matrix.cells(may_name_nothing=True)
    ]
    for request in (cell.request for cell in cells):
        for argument in (in_effect := configuration.shared_by(request)):
            if argument.name in _NAME_EASYCONFIGS:
                remedy = "Leave it out, or use ebrig matrix."
                raise UsageError(
                    f"A review builds each pull request alone, so it takes no {argument.flag}.", remedy
                )
        given = [*variables(request.options).values(), *request.options.requested_env, *map(str, in_effect)]
        if any(token in text for token in tokens() for text in given):
            raise UsageError(
                "The containers would get your GitHub token, and a pull request may run any code in them.",
                "Take it out of --env and the settings.",
            )
    return cells
