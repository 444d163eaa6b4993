"""The long report: a gist, --dump-test-report, or the file beside a build's log."""

import re
import shlex
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC
from email.utils import parsedate_to_datetime

from ebrig.core.report import Finding, Posted, RemoteCacheUse, Report, System
from ebrig.core.secrets import is_secret
from ebrig.reports.parsing import common

# Copied from a rendered page, a heading has lost its hashes and a bullet its marks.
_HEADING = re.compile(
    r"^[# \t]*(Test result|Overview of tested easyconfigs|Error|Findings|Time info|EasyBuild info|System info"
    r"|List of loaded modules|Environment|Container info)(?: \(in order\))?[ \t]*$",
    re.MULTILINE,
)
_BULLET = re.compile(r"^[ \t*•]*_?([a-z][a-z -]{1,40}):_? (.*)$", re.MULTILINE)
_ONE_BUILD = re.compile(
    r"\s*(?:(?P<passed>Successfully (?:built|installed) )|(?:Build|Installation) of \S+ failed)"
)


def read(text: str) -> Report | None:
    title, *parts = _HEADING.split(text)
    sections: dict[str, str] = {}
    for heading, body in zip(parts[::2], parts[1::2], strict=True):
        sections.setdefault(heading, body)
    result = sections.get("Test result", "")
    if one_build := _ONE_BUILD.match(result):
        report = Report(
            status="success" if one_build["passed"] else "failed", succeeded=None, total=None, posted=Posted()
        )
    elif summary := common.SUMMARY.search(result):
        report = common.from_summary(summary, None, result)
    else:
        return None
    if report.findings and "Error" in sections:
        report.findings[0].evidence = _unfenced(sections["Error"])[:15]
    report.builds = common.overview(sections.get("Overview of tested easyconfigs", ""))
    report.system = _system(_bullets(sections.get("System info", "")))
    _add_easybuild(report, sections.get("EasyBuild info", ""), title)
    assert report.posted
    with suppress(ValueError, OverflowError):
        start = parsedate_to_datetime(_bullets(sections.get("Time info", "")).get("start", ""))
        report.posted.date = start if start.tzinfo else start.replace(tzinfo=UTC)
    report.findings += _our_findings(sections.get("Findings", ""), report)
    report.remote_cache = _remote_cache(sections.get("Container info", ""))
    # Before 5.1, EasyBuild wrote its whole environment.
    pairs = re.findall(r"^(\w+) = (.*?)[ \t]*$", sections.get("Environment", ""), re.MULTILINE)
    report.easybuild.environment = {name: value for name, value in pairs if not is_secret(name, value)}
    return report


def _remote_cache(section: str) -> RemoteCacheUse | None:
    urls = [
        common.unescaped(value.strip()) for name, value in _BULLET.findall(section) if name == "remote cache"
    ]
    return RemoteCacheUse(urls=urls, image_id=_bullets(section).get("image id")) if urls else None


def _our_findings(section: str, report: Report) -> Iterator[Finding]:
    """ebrig's own report has the cause of each failure in it."""
    _, *parts = re.split(r"^Finding \(([\w-]+)\): (.*)$", section, flags=re.MULTILINE)
    failed = {build.easyconfig: build for build in report.builds if build.status == "failed"}
    for kind, escaped, body in zip(parts[::3], parts[1::3], parts[2::3], strict=True):
        message = common.unescaped(escaped.rstrip())
        about = re.match(r"(\S+) (?:failed(?: in the (\w+) step)?|cannot be built):", message)
        if about and about[1] in failed:
            failed[about[1]].failed_step = about[2]
            evidence = re.sub(r"\A\s*The command:\n(`{3,})\n.*?\n\1", "", body, flags=re.DOTALL)
            lines = _unfenced(evidence.partition("\nAdvice: ")[0])[:15]
            yield Finding(kind=kind, message=message, evidence=lines, easyconfig=about[1])


def _bullets(section: str) -> dict[str, str]:
    return {name: common.unescaped(value.strip()) for name, value in _BULLET.findall(section)}


def _unfenced(section: str) -> list[str]:
    return [line.rstrip() for line in section.splitlines() if line.strip("` \t")]


def _system(facts: dict[str, str]) -> System:
    def number(name: str) -> int | None:
        return int(facts[name]) if re.fullmatch(r"[0-9]{1,12}", facts.get(name, "")) else None

    # Before 4.2.1 the architecture shows only in the platform's name.
    platform = facts.get("platform name", "").partition("-")[0]
    gcc = re.search(r"(?:^|gcc version )(\d[\d.]*)", facts.get("gcc version", ""))
    return System(
        os_name=facts.get("os name"),
        os_version=facts.get("os version"),
        arch=common.ARCHITECTURES.get(facts.get("cpu arch", ""))
        or (None if platform in ("", "UNKNOWN") else platform),
        cpu_model=facts.get("cpu model"),
        microarch=None if facts.get("cpu arch name") == "UNKNOWN" else facts.get("cpu arch name"),
        glibc=facts.get("glibc version"),
        python=facts.get("python version", "").partition(" ")[0] or None,
        gpus=None,  # only the comment names them
        hostname=facts.get("hostname"),
        cores=number("core count"),
        memory_mib=number("total memory"),
        gcc=gcc[1] if gcc else None,
    )


def _add_easybuild(report: Report, section: str, title: str) -> None:
    info, versions = report.easybuild, _bullets(section)
    info.version = versions.get("easybuild-framework version")
    info.easyblocks_version = versions.get("easybuild-easyblocks version")
    invocation, _, configuration = section.partition("full configuration")
    command = next((line for line in _unfenced(invocation) if line.startswith("eb ")), "")
    info.command_line = command.split()
    with suppress(ValueError):  # EasyBuild joins the words without quoting them
        info.command_line = shlex.split(command)
    info.configuration = [line for line in _unfenced(configuration) if line.startswith("--")]

    def numbers(option: str) -> list[int]:
        values = re.findall(rf"--{option}[= ]'?([\d,]+)", " ".join([command, *info.configuration]))
        return [int(number) for value in values for number in re.findall(r"\d{1,9}", value)]

    in_title = common.pull_requests(title, "easyblocks")
    info.easyblock_prs = list(dict.fromkeys([*in_title, *numbers("include-easyblocks-from-pr")]))
    assert report.posted
    account = re.search(r"([\w-]{1,39})/easybuild-easyconfigs(?:/pull/|#)", title)
    # The repositories moved from hpcugent, and kept their numbers.
    report.posted.account = account[1].replace("hpcugent", "easybuilders") if account else None
    report.posted.pull_requests = list(
        dict.fromkeys([*common.pull_requests(title, "easyconfigs"), *numbers("from-pr")])
    )
