"""`--post`. The last job of a pull request posts its comment, and the command posts what is left."""

from contextlib import suppress
from pathlib import Path

from ebrig.core.errors import EbrigError, HostError, UsageError
from ebrig.core.progress import Progress
from ebrig.core.report import Finding
from ebrig.core.request import GitOptions
from ebrig.jobs.graph import JobGraph
from ebrig.jobs.job import JobResult
from ebrig.matrix import posting
from ebrig.matrix.cell import VERDICTS
from ebrig.matrix.directory import MatrixDirectory
from ebrig.matrix.review import directory as folders
from ebrig.matrix.review import fetching
from ebrig.matrix.review.result import NOT_POSTED, Review
from ebrig.reports.github.api import RATE_LIMIT, GitHub


def check_token(github: GitHub) -> None:
    """Before hours of building. An outage may well be over by then."""
    with suppress(HostError):
        github.login()


def after_job(folder: Path, name: str, progress: Progress) -> None:
    """For any job that has left its result. The command that submitted it may be gone."""
    try:
        directory = MatrixDirectory(folder.parent)
        if not (record := directory.load()) or not record.is_review:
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
            address = _post(number, directory.path / str(number), graph.job(name).request.options)
            progress.phase(f"Posted {address}")
    except (EbrigError, OSError) as error:
        progress.phase(f"Not posted yet: {error}")


def post_the_rest(review: Review, options: GitOptions, posts: bool) -> None:
    """Without `posts`, it only notes which comments there are."""
    limit = None
    for each in review.pull_requests:
        if not all(system.status in VERDICTS for system in each.systems):
            continue
        each.comment = posting.comment_on(each.directory, each.number)
        try:
            if posts and not each.comment:
                if limit:
                    raise limit
                each.comment = _post(each.number, each.directory, options)
        except (HostError, UsageError) as error:
            limit = error if error.kind == RATE_LIMIT else None
            advice = f"{error.remedy or ''} Then run this command again.".strip()
            each.findings.append(
                Finding(kind=NOT_POSTED, message=f"It was not posted: {error.message}", advice=advice)
            )


def _post(number: int, folder: Path, options: GitOptions) -> str:
    subject = posting.subject_in(folder)
    if len(subject.runs) < subject.systems:
        raise UsageError("It has no verdict on some system.")
    # The description may have been out of reach at the start, or have been edited since.
    for run in [run for run in subject.runs if run.report.status == "failed"][:1]:
        needed = fetching.asked_for(GitHub(options), number, options).needed
        for lacking in (each for each in needed if each not in run.report.easybuild.easyblock_prs):
            raise UsageError(f"It failed without easyblock pull request {lacking}, which it asks for.")
    return str(posting.post(subject, number, options)["comments"][0])
