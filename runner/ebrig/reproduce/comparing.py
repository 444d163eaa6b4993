"""`ebrig report parse`, `ebrig diagnose` and `ebrig compare`."""

from collections.abc import Sequence
from pathlib import Path

from pydantic import BaseModel

from ebrig.builds import journal
from ebrig.core.errors import UsageError
from ebrig.core.progress import Progress
from ebrig.core.report import Report
from ebrig.core.request import Options
from ebrig.reports import comparison
from ebrig.reports.diagnosis import Diagnosis, blocks_of_log, diagnose
from ebrig.reproduce.reading import ReportReader


class Source(BaseModel):
    source: str
    status: str
    description: str


class Compared(comparison.Comparison):
    reports: list[Source]  # in the order of each difference's values


def read_reports(
    source: str, options: Options, progress: Progress, follow: bool | None = None
) -> list[Report]:
    """Unless told otherwise, a text stays a text, and only what was fetched has its links followed."""
    reader = ReportReader(options, progress)
    reports = reader.read(source).named
    follow = reader.has_fetched if follow is None else follow
    for report in reports if follow else []:
        reader.follow(report)
    return reports


def diagnose_path(path: Path) -> Diagnosis:
    if path.is_dir():
        report = journal.load_report(path)
        failed = (
            (build.failed_step, build.easyconfig) for build in report.builds if build.status == "failed"
        )
        tests = [test for build in report.builds for test in build.failed_tests]
        checks = [check for build in report.builds for check in build.failed_checks]
        step, easyconfig = next(failed, (None, None))
        return Diagnosis(report.findings, tests, step, easyconfig, checks)
    diagnosis = diagnose(blocks_of_log(path))
    for finding in diagnosis.findings:
        finding.message = f"{finding.message[:1].upper()}{finding.message[1:]}."
    return diagnosis


def compare(sources: Sequence[str], options: Options, progress: Progress) -> Compared:
    pairs = [(source, report) for source in sources for report in read_reports(source, options, progress)]
    if len(pairs) < 2:
        raise UsageError(
            "There is only one report here.", "Give two or more, or a thread that holds several."
        )
    reports = [
        Source(source=source, status=each.status, description=comparison.describe(each))
        for source, each in pairs
    ]
    return Compared(**dict(comparison.compare([report for _, report in pairs])), reports=reports)
