"""The pull requests as they are at the start. What is wrong with one is no concern of the others."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field

from ebrig.builds.resolve.checkouts import Checkouts
from ebrig.core.errors import EbrigError, GitError, HostError, UsageError
from ebrig.core.files.publishing import scratch_in_cache
from ebrig.core.process import Watch
from ebrig.core.progress import Progress
from ebrig.core.report import Finding
from ebrig.core.request import GitOptions, Options
from ebrig.core.run_directory import RunDirectory
from ebrig.core.settings import cache_directory
from ebrig.easybuild.arguments import Argument
from ebrig.matrix.review.description import Easyblocks, easyblocks_in
from ebrig.reports.github.api import GitHub

_WITH_EASYBLOCKS = "--include-easyblocks-from-pr"


@dataclass
class PullRequest:
    number: int
    easyblocks: list[int] | None = None  # None if its description could not be read
    words: tuple[str, ...] = ()  # for EasyBuild, with the commits
    obstacle: Finding | None = None
    has_moved_on: bool = False  # since its jobs were submitted
    findings: list[Finding] = field(default_factory=list)


def asked_for(github: GitHub, number: int, options: GitOptions) -> Easyblocks:
    opening = github.opening(f"{options.github_account}/easybuild-easyconfigs", number)
    return easyblocks_in(opening.body or "", options.github_account)


def described(numbers: Sequence[int], options: GitOptions) -> Iterator[PullRequest]:
    """A pull request can be built without its description, as from a mirror."""
    github, outage = GitHub(options), None
    for number in numbers:
        try:
            if outage:  # the others would only wait for the same fault
                raise outage
            found = asked_for(github, number, options)
        except EbrigError as error:
            outage = error if isinstance(error, HostError) else None
            message = f"Its description may ask for easyblocks, and was not read: {error.message}"
            finding = Finding(kind="description", message=message, advice=error.remedy)
            yield PullRequest(number, findings=[finding])
        else:
            yield PullRequest(number, found.needed, findings=list(map(_on_a_mention, found.mentioned)))


def pin(
    pull_requests: Sequence[PullRequest], options: Options, progress: Progress, tick: Callable[[], None]
) -> None:
    """Gives each its words, or else its obstacle."""
    options, watch = options.replace(fetched_since=None), Watch(progress.log, tick)
    progress.phase("Fetching the pull requests")
    with scratch_in_cache(cache_directory(options)) as scratch:
        checkouts = Checkouts(options, RunDirectory(scratch), lambda: scratch, Progress(), watch, None)
        with suppress(GitError):  # each then gets its own try
            checkouts.repository("easyconfigs").fetch_pull_requests([each.number for each in pull_requests])
        for each in pull_requests:
            given = [Argument(_WITH_EASYBLOCKS, str(number)) for number in each.easyblocks or ()]
            try:
                checkout = checkouts.of([Argument("--from-pr", str(each.number)), *given])
                if not checkout.easyconfigs:
                    raise UsageError(f"Pull request {each.number} changes no easyconfig.")
                each.words = tuple(map(str, checkout.pinned))
            except (HostError, UsageError) as error:
                each.obstacle = Finding.of(error)
                each.findings.clear()


def _on_a_mention(number: int) -> Finding:
    return Finding(
        kind="description",
        message=f"Its description mentions easyblock pull request {number}, but does not ask for it.",
        advice=f"If it is needed, review this one with {_WITH_EASYBLOCKS} {number}.",
    )
