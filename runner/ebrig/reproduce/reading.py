"""Getting at the reports that an argument names: a run, a text, or an address on GitHub."""

import re
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from ebrig.builds import journal
from ebrig.core.errors import EbrigError, HostError, UsageError
from ebrig.core.files.reading import read_text
from ebrig.core.lock import LOCK, Lock
from ebrig.core.progress import Progress
from ebrig.core.report import Build, Finding, Report
from ebrig.core.request import Options
from ebrig.core.run_directory import REPORT
from ebrig.reports import parsing, stored
from ebrig.reports.diagnosis import Diagnosis, blocks_of_log, diagnose
from ebrig.reports.github import addresses
from ebrig.reports.github.addresses import Address
from ebrig.reports.github.api import Comment, GitHub
from ebrig.reports.same_failure import cause_of
from ebrig.reproduce import locked

_MOST_LOGS = 5
_CODE_FENCE = re.compile(r"^ *(?:```|~~~).*", re.MULTILINE)
_LOCK_VERSION = re.compile(r'^[ \t{]*"lock_version"', re.MULTILINE)


@dataclass
class Thread:
    reports: list[Report]
    named: list[Report]  # all of them, unless the address was that of one comment
    run: Path | None = None
    lock: Lock | None = None  # if that is all there is

    @classmethod
    def of_lock(cls, lock: Lock) -> Self:
        reports = [locked.as_report(lock)]
        return cls(reports, reports, lock=lock)


class ReportReader:
    def __init__(self, options: Options, progress: Progress) -> None:
        self._options = options
        self._progress = progress
        self.has_fetched = False
        self._github: GitHub | None = None if options.offline else GitHub(options)

    def read(self, source: str) -> Thread:
        path = Path(source)
        if addresses.is_address(source):
            return self._from_github(source)
        if path.is_dir():
            reports = [journal.load_report(path)]
            return Thread(reports, reports, path.absolute())
        text, origin = (
            read_text("lock" if path.name == LOCK else "report", path),
            "Standard input" if source == "-" else source,
        )
        if addresses.is_address(text.strip()):
            return self._from_github(text.strip())
        for part in _CODE_FENCE.split(text):  # a lock may be pasted into a comment
            if _LOCK_VERSION.search(part):
                return Thread.of_lock(Lock.decode(part, origin))
        reports = (
            stored.decode_all(text, origin)
            if _is_json(text)
            else parsing.parse(text, origin, with_system_info=True)
        )
        return Thread(reports, reports, path.absolute().parent if path.name == REPORT else None)

    def follow(self, report: Report) -> None:
        """Add what its full report and its logs say, as far as they can be had."""
        posted = report.posted
        if posted and not report.easybuild.version and (text := self._gist(posted.full_report_url)):
            with suppress(UsageError):
                _complete(report, parsing.parse(text)[0])
        for build in [build for build in report.builds if build.log_url][:_MOST_LOGS]:
            if not cause_of(report, build) and (text := self._gist(build.log_url)):
                add_diagnosis(report, build, diagnose([text.encode(errors="replace")]))

    def _gist(self, link: str | None) -> str | None:
        if not self._github or not (gist := addresses.gist_id(link or "")):
            return None
        try:
            return self._github.gist(gist)
        except EbrigError as error:
            message = f"A link in the report was not followed: {error.message}"
            self._progress.warning(Finding(kind="link", message=message, advice=error.remedy))
            if isinstance(error, HostError):
                self._github = None  # the other links would only wait for the same fault
            return None

    def _from_github(self, text: str) -> Thread:
        address = addresses.read(text, self._options.github_url)
        github = GitHub(self._options, address.github)
        self._github, self.has_fetched = github, True
        if address.gist:
            reports = parsing.parse(github.gist(address.gist), text, with_system_info=True)
            return Thread(reports, reports)
        repository = f"{address.account}/{address.repository}"
        comments = list(github.comments(repository, address.number))
        thread = _thread(comments, address, with_system_info=False)
        if not thread.named:  # an issue, as a rule
            thread = _thread(
                [github.opening(repository, address.number), *comments], address, with_system_info=True
            )
        if not thread.named:
            raise parsing.nothing_in(text)
        return thread


def add_log(theirs: Report, log: Path) -> None:
    diagnosis = diagnose(blocks_of_log(log))
    failed = [build for build in theirs.builds if build.status == "failed"]
    if not failed and theirs.status == "failed":
        failed = [Build(easyconfig=diagnosis.easyconfig or "", status="failed")]
        theirs.builds += failed
    for build in [build for build in failed if build.easyconfig == diagnosis.easyconfig] or failed[:1]:
        add_diagnosis(theirs, build, diagnosis)


def add_diagnosis(report: Report, build: Build, diagnosis: Diagnosis) -> None:
    build.failed_step, build.failed_tests = diagnosis.step, diagnosis.failed_tests
    build.failed_checks = diagnosis.failed_checks
    report.findings = [finding for finding in report.findings if finding.easyconfig != build.easyconfig]
    for cause in diagnosis.findings[:1]:
        step = f" in the {diagnosis.step} step" if diagnosis.step else ""
        message = f"{build.easyconfig or 'It'} failed{step}: {cause.message}."
        causes = sum(finding.easyconfig is not None for finding in report.findings)
        report.findings.insert(causes, cause.replace(message=message, easyconfig=build.easyconfig))


def _is_json(text: str) -> bool:
    return bool(re.match(r'\s*(\[\s*)?\{\s*"', text))


def _thread(comments: Iterable[Comment], address: Address, with_system_info: bool) -> Thread:
    thread = Thread([], [])
    for comment in comments:
        is_named = address.comment == comment.id
        reports = _reports_in(comment, address, is_named, with_system_info)
        thread.reports += reports
        thread.named += reports if is_named or not address.comment else []
    return thread


def _reports_in(
    comment: Comment, address: Address, with_quotes: bool, with_system_info: bool
) -> list[Report]:
    body = comment.body or ""
    try:
        reports = parsing.parse(
            body if with_quotes else re.sub(r"(?m)^\s*>.*", "", body), with_system_info=with_system_info
        )
    except UsageError:
        return []
    for report in reports:
        assert report.posted
        report.posted.url, report.posted.account = comment.html_url, address.account
        report.posted.date = report.posted.date or comment.created_at
        if with_system_info and "/pull/" not in comment.html_url:
            continue  # an issue's number is no pull request's
        about = {"easyconfigs": report.posted.pull_requests, "easyblocks": report.easybuild.easyblock_prs}
        numbers = about.get(address.repository.removeprefix("easybuild-"), [])
        numbers += [] if address.number in numbers else [address.number]
    return reports


def _complete(comment: Report, full: Report) -> None:
    assert comment.posted and full.posted
    known = full.system.model_dump(exclude_none=True)
    comment.system = comment.system.replace(**known)
    full.easybuild.easyblock_prs = _union(comment.easybuild.easyblock_prs, full.easybuild.easyblock_prs)
    comment.easybuild, comment.builds = full.easybuild, full.builds or comment.builds
    kinds = {finding.kind for finding in full.findings}
    comment.findings = full.findings + [finding for finding in comment.findings if finding.kind not in kinds]
    comment.posted.pull_requests = _union(full.posted.pull_requests, comment.posted.pull_requests)
    comment.posted.date = full.posted.date or comment.posted.date
    comment.posted.account = comment.posted.account or full.posted.account


def _union(first: list[int], second: list[int]) -> list[int]:
    return list(dict.fromkeys([*first, *second]))
