"""`ebrig ci annotations`: the failures of a run, as the commands that make GitHub mark their files."""

from collections.abc import Iterator
from functools import cache
from pathlib import Path

from ebrig.builds.resolve.easyconfigs import easyconfigs_below
from ebrig.core.files.hashing import file_digest
from ebrig.core.report import Build, Finding, Report
from ebrig.core.text import printable

_OF_DATA = str.maketrans({"%": "%25", "\r": "%0D", "\n": "%0A"})
_OF_A_PROPERTY = _OF_DATA | str.maketrans({":": "%3A", ",": "%2C"})


def annotations(report: Report, repository: Path) -> Iterator[str]:
    files = cache(lambda: list(easyconfigs_below(repository)))

    def file_of(build: Build) -> str | None:
        namesakes = [path for path in files() if path.name == build.easyconfig]
        same = [path for path in namesakes if build.sha256 in (None, file_digest(path))]
        return str(same[0].relative_to(repository)) if same else None

    failed = [build for build in report.builds if build.status == "failed"]
    for build in failed:
        # If it is a dependency from elsewhere, the mark goes on what needed it.
        needing = (
            each for each in report.builds if each.requested and build.easyconfig in (each.reason or "")
        )
        place = file_of(build) or next(filter(None, map(file_of, needing)), None)
        for finding in [each for each in report.findings if each.easyconfig == build.easyconfig][:1]:
            yield _command(finding, place, report)
    if report.status == "error" or (report.status == "failed" and not failed):
        yield from (_command(finding, None, report) for finding in report.findings[:1])


def _command(finding: Finding, file: str | None, report: Report) -> str:
    system = " ".join(filter(None, [report.system.os_name, report.system.os_version, report.system.arch]))
    properties = {"file": file, "line": file and "1", "title": f"ebrig on {system}" if system else "ebrig"}
    listed = ",".join(
        f"{name}={printable(value).translate(_OF_A_PROPERTY)}" for name, value in properties.items() if value
    )
    text = printable("\n".join(filter(None, [finding.message, *finding.evidence, finding.advice])))
    return f"::error {listed}::{text.translate(_OF_DATA)}"
