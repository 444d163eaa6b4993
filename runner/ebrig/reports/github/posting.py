"""One comment for one run or several, with the full reports as gists. Nothing is posted twice."""

import re
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, Self

from ebrig.core.errors import EbrigError, UsageError
from ebrig.core.files.hashing import short_digest
from ebrig.core.files.publishing import locked, write_atomically
from ebrig.core.files.trees import reached_without_links
from ebrig.core.log import Log
from ebrig.core.model import Model
from ebrig.core.report import Report
from ebrig.core.request import GitOptions, matching
from ebrig.core.run_directory import read_record
from ebrig.core.text import counted
from ebrig.reports import markdown
from ebrig.reports.github.api import GitHub

POSTED = "posted.json"
_LOG_LINES = 500
_LONGEST_COMMENT = 63_000  # in bytes. GitHub takes 65,536 characters, and the last lines need some.
_LONGEST_REPORT = 20_000
_MOST_MARKS = 100
_MARKS = re.compile(r"^<!-- ebrig ([\w ]+) -->", re.MULTILINE)
_LONG_LINK = "x" * 200
_Address = Annotated[str, matching(r"https?://[\w.:/~%#-]{1,190}", "an address")]


@dataclass(frozen=True)
class Run:
    report: Report
    folder: Path


@dataclass(frozen=True)
class Subject:
    runs: Sequence[Run]  # the last are left out of a comment that has no room for all
    folder: Path | None  # it keeps the record
    table: str = ""
    systems: int = 1  # with those that have no verdict

    @property
    def marks(self) -> set[str]:
        """By these, a comment on the runs is known again, also where GitHub's answer was lost."""
        infos = (run.report.run for run in self.runs[:_MOST_MARKS])
        return {short_digest(f"{each.started} {each.command}")[:12] for each in infos if each}


class _Comment(Model):
    pull_request: int
    address: _Address
    marks: set[str]


class _Posted(Model):
    gists: dict[str, _Address] = {}  # by a digest of the name and the text
    comments: list[_Comment] = []

    @classmethod
    def of(cls, subject: Subject) -> Self:
        with suppress(UsageError):
            return read_record(cls, subject.folder / POSTED) if subject.folder else cls()
        return cls()


def known_comment(subject: Subject, pull_request: int) -> str | None:
    """The address of one that has all these runs, as far as their folder knows."""
    comments = (each for each in _Posted.of(subject).comments if each.pull_request == pull_request)
    return next((each.address for each in comments if subject.marks <= each.marks), None)


def post(subject: Subject, pull_request: int | None, options: GitOptions, dry_run: bool) -> dict[str, Any]:
    for report in (run.report for run in subject.runs):
        if not report.run or report.status in ("error", "interrupted"):
            reason = f"its status is {report.status}" if report.run else "it is not a run of ebrig"
            raise UsageError(f"This report cannot be posted: {reason}.")
    if len({tuple(change.pull_request for change in run.report.changes) for run in subject.runs}) > 1:
        raise UsageError("These runs are of different pull requests.", "Post the folder of one of them.")
    repository, numbers = _pull_requests(subject.runs[0].report, pull_request, options.github_account)
    home = f"{options.github_url}/{options.github_account}"
    result = {"repository": repository, "pull_requests": list(numbers), "gist": None, "comments": []}
    if dry_run:
        return result | {"text": _comment(subject, home, lambda _: "report.md")}
    with ExitStack() as stack:
        with suppress(OSError):  # a run that cannot be written to is posted all the same
            if subject.folder:
                stack.enter_context(locked(subject.folder / POSTED, lambda: None))
        return result | _Poster(subject, GitHub(options), home).post(repository, numbers)


class _Poster:
    def __init__(self, subject: Subject, github: GitHub, home: str) -> None:
        self._subject, self._github, self._home = subject, github, home
        self._record = _Posted.of(subject)

    def post(self, repository: str, numbers: Sequence[int]) -> dict[str, Any]:
        github, marks = self._github, self._subject.marks
        author, text, links, found = github.login(), "", [], dict[int, str]()
        for number in numbers:  # which also finds a wrong number before there is a gist to leave behind
            for comment in github.comments(repository, number):
                if number not in found and marks <= set(" ".join(_MARKS.findall(comment.body or "")).split()):
                    found[number], text = self._note(number, comment.html_url), str(comment.body)
        title = f"EasyBuild test report for {repository} PR {', '.join(map(str, numbers))}"

        def upload(run: Run) -> str:
            links.append(self._upload(run, title))
            return links[-1]

        if new := [number for number in numbers if number not in found]:
            for info in filter(None, (run.report.run for run in self._subject.runs)):
                info.author = author
            text = (
                f"{_comment(self._subject, self._home, upload)}\n<!-- ebrig {' '.join(sorted(marks))} -->\n"
            )
        for number in new:
            try:
                found[number] = self._note(number, github.create_comment(repository, number, text))
            except EbrigError as error:
                error.evidence += [f"Already posted: {url}" for url in found.values()]
                raise
        comments = [found[number] for number in numbers]
        return {"gist": next(iter(links), None), "comments": comments, "text": text, "is_new": bool(new)}

    def _note(self, number: int, address: str) -> str:
        comment = _Comment.model_construct(pull_request=number, address=address, marks=self._subject.marks)
        self._record.comments = [comment, *(each for each in self._record.comments if each != comment)]
        self._save()
        return address

    def _upload(self, run: Run, title: str) -> str:
        for build in run.report.builds:
            if build.status == "failed" and (text := _end_of_log(run.folder, build.log)):
                name = f"{build.easyconfig.removesuffix('.eb')}_partial.log".replace("/", "_")
                build.log_url = self._gist(name, text, f"The end of the log of {build.easyconfig}")
        return self._gist("easybuild_test_report.md", markdown.full_report(run.report, self._home), title)

    def _gist(self, name: str, text: str, description: str) -> str:
        if (key := short_digest(name, text)) not in self._record.gists:
            self._record.gists[key] = self._github.create_gist(name, text, description)
            self._save()
        return self._record.gists[key]

    def _save(self) -> None:
        with suppress(OSError):
            if self._subject.folder:
                write_atomically(self._subject.folder / POSTED, self._record.model_dump_json(indent=1) + "\n")


def _comment(subject: Subject, home: str, link_to: Callable[[Run], str]) -> str:
    """Only a report that has room gets a link."""

    def short(run: Run, link: str) -> str:
        text = markdown.comment(run.report, home, link).encode()
        return (
            text if len(text) <= _LONGEST_REPORT else text[: text.rfind(b"\n", 0, _LONGEST_REPORT) + 1]
        ).decode()

    parts = [subject.table] if subject.table else []
    for position, run in enumerate(subject.runs):
        if len("\n".join([*parts, short(run, _LONG_LINK)]).encode()) > _LONGEST_COMMENT:
            parts.append(
                f"This comment has no room for {counted(len(subject.runs) - position, 'more report')}.\n"
            )
            break
        parts.append(short(run, link_to(run)))
    return "\n".join(parts)


def _pull_requests(report: Report, given: int | None, account: str) -> tuple[str, tuple[int, ...]]:
    for part in ("easyconfigs", "easyblocks"):
        numbers = [c.pull_request for c in report.changes if c.repository == part and c.pull_request]
        if numbers and (not given or given in numbers):
            return f"{account}/easybuild-{part}", (given,) if given else tuple(dict.fromkeys(numbers))
    if not given:
        raise UsageError("This run was not made from a pull request.", "Name one with --pr N.")
    return f"{account}/easybuild-easyconfigs", (given,)


def _end_of_log(run: Path, log: str | None) -> str:
    """The report may be someone else's, and what it names is about to be published."""
    if not log or Path(log).parent != Path("logs") or not reached_without_links(run, log):
        return ""
    return "\n".join(Log(run / log).tail(_LOG_LINES)) if (run / log).is_file() else ""
