"""`ebrig report post`: the full report as a gist, and a comment that links to it."""

from pathlib import Path
from typing import Any

from ebrig.core.errors import EbrigError, UsageError
from ebrig.core.files.trees import reached_without_links
from ebrig.core.log import Log
from ebrig.core.report import Report
from ebrig.core.request import GitOptions
from ebrig.core.run_directory import RunDirectory
from ebrig.reports import markdown
from ebrig.reports.github.api import GitHub

_LOG_LINES = 500


def post(
    report: Report, run: Path, pull_request: int | None, options: GitOptions, dry_run: bool
) -> dict[str, Any]:
    if not report.run or report.status in ("error", "interrupted"):
        reason = f"its status is {report.status}" if report.run else "it is not a run of ebrig"
        raise UsageError(f"This report cannot be posted: {reason}.")
    repository, numbers = _pull_requests(report, pull_request, options.github_account)
    home = f"{options.github_url}/{options.github_account}"
    result: dict[str, Any] = {
        "repository": repository,
        "pull_requests": numbers,
        "gist": None,
        "comments": [],
    }
    if dry_run:
        return result | {"text": markdown.comment(report, home)}

    github = GitHub(options)
    report.run.author = github.login()
    for number in numbers:
        github.check_exists(repository, number)  # before there is a gist to leave behind
    for build in report.builds:
        if build.status == "failed" and (text := _end_of_log(RunDirectory.of(run).path, build.log)):
            name = f"{build.easyconfig.removesuffix('.eb')}_partial.log".replace("/", "_")
            build.log_url = github.create_gist(name, text, f"The end of the log of {build.easyconfig}")
    title = f"EasyBuild test report for {repository} PR {', '.join(map(str, numbers))}"
    result["gist"] = github.create_gist("easybuild_test_report.md", markdown.full_report(report, home), title)
    result["text"] = markdown.comment(report, home, result["gist"])
    for number in numbers:
        try:
            result["comments"].append(github.create_comment(repository, number, result["text"]))
        except EbrigError as error:
            error.evidence += [f"Already posted: {url}" for url in [result["gist"], *result["comments"]]]
            raise
    return result


def _pull_requests(report: Report, given: int | None, account: str) -> tuple[str, list[int]]:
    for part in ("easyconfigs", "easyblocks"):
        numbers = [c.pull_request for c in report.changes if c.repository == part and c.pull_request]
        if numbers and (not given or given in numbers):
            return f"{account}/easybuild-{part}", [given] if given else list(dict.fromkeys(numbers))
    if not given:
        raise UsageError("This run was not made from a pull request.", "Name one with --pr N.")
    return f"{account}/easybuild-easyconfigs", [given]


def _end_of_log(run: Path, log: str | None) -> str:
    """The report may be someone else's, and what it names is about to be published."""
    if not log or Path(log).parent != Path("logs") or not reached_without_links(run, log):
        return ""
    return "\n".join(Log(run / log).tail(_LOG_LINES)) if (run / log).is_file() else ""
