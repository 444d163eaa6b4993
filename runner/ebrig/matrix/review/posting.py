"""`--post`. The last job of a pull request posts its comment, and the command posts what is left."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from ebrig.core.errors import EbrigError, HostError, UsageError
from ebrig.core.progress import Progress
from ebrig.core.report import Finding
from ebrig.core.request import GitOptions
from ebrig.jobs.graph import JobGraph
from ebrig.jobs.job import JobResult
from ebrig.matrix import posting
from ebrig.matrix.cell import VERDICTS, Cell
from ebrig.matrix.directory import MatrixDirectory
from ebrig.matrix.review import directory as folders
from ebrig.matrix.review import fetching
from ebrig.matrix.review.result import NOT_POSTED, Review
from ebrig.reports.github.api import RATE_LIMIT, GitHub
from ebrig.reports.github.posting import known_comment


def check_token(github: GitHub) -> None:
    """Before hours of building. An outage may well be over by then."""
    with suppress(HostError):
        github.login()


def after_job(folder: Path, name: str, progress: Progress) -> None:
    """For a job that has left its result. The command that submitted it may be gone."""
    try:
        directory = MatrixDirectory(folder.parent)
        if not (record := directory.load()):
            return
        groups = folders.by_pull_request(record.cells).items()
        [(number, cells)] = [pair for pair in groups if any(cell.name == name for cell in pair[1])]
        graph = JobGraph(folder)
        entries = graph.ledger().entries
        # A job that was stopped from outside may have left a report that looks like a failure.
        for each in (cell.name for cell in cells if cell.name in entries):
            if not (result := graph.result(each, JobResult)) or result.trouble or entries[each].trouble:
                return
        folders.merge(directory, number, cells, ())
        if cells[0].posts:
            address = _post(number, directory.path, cells[0], graph.job(name).request.options)
            progress.phase(f"Posted {address}")
    except (EbrigError, OSError) as error:
        progress.phase(f"Not posted yet: {error}")


def post_those_due(
    directory: MatrixDirectory, cells: Sequence[Cell], to_come: Sequence[Cell], options: GitOptions
) -> None:
    """Verdicts from before have no job to post them, and must not wait for the builds of others."""
    busy = folders.by_pull_request(to_come)
    for number, [cell, *_] in folders.by_pull_request(cells).items() if busy else ():
        try:
            if cell.posts and number not in busy:
                _post(number, directory.path, cell, options)
        except (HostError, UsageError) as error:  # it gets another try at the end
            if error.kind == RATE_LIMIT:
                return


def post_the_rest(review: Review, cells: Sequence[Cell], options: GitOptions, posts: bool) -> None:
    """Without `posts`, it only notes which comments there are."""
    limit, groups = None, folders.by_pull_request(cells)
    for each in review.pull_requests:
        if not all(system.status in VERDICTS for system in each.systems):
            continue
        try:
            each.comment = known_comment(posting.subject_in(each.directory), each.number)
            if posts and not each.comment:
                if limit:
                    raise limit
                each.comment = _post(each.number, review.directory, groups[each.number][0], options)
        except (HostError, UsageError) as error:
            limit = error if error.kind == RATE_LIMIT else None
            advice = f"{error.remedy or ''} Then run this command again.".strip()
            finding = Finding(kind=NOT_POSTED, message=f"It was not posted: {error.message}", advice=advice)
            each.findings += [finding] * posts


def _post(number: int, top: Path, cell: Cell, options: GitOptions) -> str:
    subject = posting.subject_in(top / str(number))
    if len(subject.runs) < subject.systems:
        raise UsageError("It has no verdict on some system.")
    if address := known_comment(subject, number):
        return address
    # The description may have been out of reach at the start, or have been edited since.
    for run in [run for run in subject.runs if run.report.status == "failed"][:1]:
        had = [*cell.described_easyblocks, *run.report.easybuild.easyblock_prs]
        for lacking in fetching.asked_for(GitHub(options), number, options).needed:
            if lacking not in had:
                raise UsageError(f"It failed without easyblock pull request {lacking}, which it asks for.")
    return str(posting.post(subject, number, options)["comments"][0])
