"""The pull requests as they are at the start. What is wrong with one is no concern of the others."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from ebrig.builds.resolve.checkouts import Checkouts
from ebrig.core.errors import EbrigError, GitError, HostError, UsageError
from ebrig.core.files.publishing import scratch_in_cache
from ebrig.core.process import Watch
from ebrig.core.progress import Progress
from ebrig.core.report import Finding
from ebrig.core.request import GitOptions, Options
from ebrig.core.run_directory import RunDirectory
from ebrig.core.settings import cache_directory
from ebrig.easybuild import changes, releases
from ebrig.easybuild.arguments import Argument
from ebrig.matrix.review.description import Easyblocks, easyblocks_in
from ebrig.reports.github.api import GitHub

_WITH_EASYBLOCKS = "--include-easyblocks-from-pr"


@dataclass
class PullRequest:
    number: int
    easyblocks: Easyblocks | None = None  # None if its description could not be read
    earlier_easyblocks: Sequence[int] = ()  # of its last run
    words: tuple[str, ...] = ()  # for EasyBuild, with the commits
    refs: tuple[tuple[str, str, str | None], ...] = ()
    obstacle: Finding | None = None
    has_moved_on: bool = False  # since its jobs were submitted
    findings: list[Finding] = field(default_factory=list)

    @property
    def wanted_easyblocks(self) -> list[int]:
        """The user may have added one that is only mentioned."""
        found = self.easyblocks
        kept = (each for each in self.earlier_easyblocks if not found or each in found.mentioned)
        return [*(found.needed if found else ()), *kept]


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
            yield PullRequest(number, found)


def pin(
    pull_requests: Sequence[PullRequest],
    systems: Sequence[Options],
    progress: Progress,
    tick: Callable[[], None],
) -> None:
    """Gives each its words, or else its obstacle."""
    options, watch = systems[0].replace(fetched_since=None), Watch(progress.log, tick)
    progress.phase("Fetching the pull requests")
    with scratch_in_cache(cache_directory(options)) as scratch:
        checkouts = Checkouts(options, RunDirectory(scratch), lambda: scratch, Progress(), watch, None)

        @cache
        def is_lacking(number: int) -> bool:
            """A description outlives the merge, and its old easyblock must not replace a newer one."""
            repository = checkouts.repository("easyblocks")
            change, _ = changes.pull_request(repository, "easyblocks", str(number))
            used = {releases.obtain(each, Progress(), watch).easyblocks for each in systems}
            return not all(changes.is_part_of(repository, change, folder) for folder in used)

        with suppress(GitError):  # each then gets its own try
            checkouts.repository("easyconfigs").fetch_pull_requests([each.number for each in pull_requests])
        for each in pull_requests:
            try:
                given = [Argument(_WITH_EASYBLOCKS, str(n)) for n in each.wanted_easyblocks if is_lacking(n)]
                checkout = checkouts.of([Argument("--from-pr", str(each.number)), *given])
                if not checkout.easyconfigs:
                    raise UsageError(f"Pull request {each.number} changes no easyconfig.")
            except (HostError, UsageError) as error:
                each.obstacle, each.findings = Finding.of(error), []
                continue
            each.words, each.refs = tuple(map(str, checkout.pinned)), tuple(checkout.refs)
            mentioned = each.easyblocks.mentioned if each.easyblocks else []
            each.findings += [_on_a_mention(n) for n in mentioned if n not in each.earlier_easyblocks]


def _on_a_mention(number: int) -> Finding:
    return Finding(
        kind="description",
        message=f"Its description mentions easyblock pull request {number}, but does not ask for it.",
        advice=f"If it is needed, review this one once with {_WITH_EASYBLOCKS} {number}.",
    )
