"""JUnit XML: one test case for each easyconfig."""

from collections import Counter
from collections.abc import Mapping, Sequence
from xml.etree import ElementTree
from xml.etree.ElementTree import Element, SubElement

from ebrig.core.report import Build, Finding, Report
from ebrig.core.text import printable

_ELEMENTS = {"failed": "failure", "interrupted": "error", "skipped": "skipped", "stopped": "skipped"}
_COUNTS = {"failures": "failure", "errors": "error", "skipped": "skipped"}


def render(report: Report) -> str:
    # GitLab drops cases whose names repeat, so the system is part of each.
    parts = [(report.image and report.image.os) or report.system.os_name, report.system.arch]
    name = ".".join(filter(None, [*parts, f"easybuild-{report.easybuild.version or 'unknown'}"]))
    return render_all({name: report})


def render_all(reports: Mapping[str, Report]) -> str:
    """A suite for each report, under its name."""
    root = Element("testsuites")
    root.extend([_suite(name, report) for name, report in reports.items()])
    root.attrib |= {name: str(sum(int(suite.attrib[name]) for suite in root)) for name in [*_COUNTS, "tests"]}
    root.set("time", f"{sum(float(suite.attrib['time']) for suite in root):.3f}")
    ElementTree.indent(root)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + ElementTree.tostring(root, encoding="unicode") + "\n"


def _suite(name: str, report: Report) -> Element:
    suite = Element("testsuite", name=printable(name))
    seen: Counter[str] = Counter()
    for build in report.builds:
        seen[build.easyconfig] += 1
        repeat = f" ({seen[build.easyconfig]})" if seen[build.easyconfig] > 1 else ""
        _add_build(_case(suite, build.easyconfig + repeat, build.seconds), build, report)

    # A run that did not pass must show red, even if no build is to blame.
    kind = {"failed": "failure", "error": "error", "interrupted": "error"}.get(report.status)
    if kind and suite.find(f"testcase/{kind}") is None:
        _add_result(_case(suite, "ebrig run", None), kind, report.findings[:1], report.status)

    totals = {name: str(len(suite.findall(f"testcase/{tag}"))) for name, tag in _COUNTS.items()}
    totals |= {"tests": str(len(suite)), "time": f"{sum(build.seconds or 0 for build in report.builds):.3f}"}
    suite.attrib |= totals
    return suite


def _case(suite: Element, name: str, seconds: float | None) -> Element:
    attributes = {"classname": suite.attrib["name"], "name": printable(name), "time": f"{seconds or 0:.3f}"}
    return SubElement(suite, "testcase", attributes)


def _add_build(case: Element, build: Build, report: Report) -> None:
    findings = [finding for finding in report.findings if finding.easyconfig == build.easyconfig]
    if tag := _ELEMENTS.get(build.status):
        hosts_fault = tag == "failure" and any(finding.kind == "disk-full" for finding in findings)
        _add_result(case, "error" if hosts_fault else tag, findings, build.reason or build.status)
    elif report.status == "partial" and build.requested:
        partial = [finding for finding in report.findings if finding.kind == "partial"]
        # Shown as a pass, it would hide the tests that failed or never ran.
        _add_result(case, "skipped", findings + partial, "partial")
    notes = [f"Command: {build.failed_command.text}"] if build.failed_command else []
    notes += [f"Log: {build.log}"] if build.log else []
    if notes:
        SubElement(case, "system-out").text = printable("\n".join(notes))


def _add_result(case: Element, tag: str, findings: Sequence[Finding], otherwise: str) -> None:
    result = SubElement(case, tag, message=printable(findings[0].message if findings else otherwise))
    if findings and tag != "skipped":
        result.set("type", printable(findings[0].kind))
    lines = [line for finding in findings for line in (finding.message, *finding.evidence, finding.advice)]
    result.text = printable("\n".join(lines) or otherwise)
