"""The full report and the pull request comment, laid out as the EasyBuild release that ran would."""

import re
import shlex
from collections.abc import Iterable
from datetime import UTC, datetime

from ebrig.core import templating
from ebrig.core.choices import GITHUB, GITHUB_ACCOUNT
from ebrig.core.report import Build, Report
from ebrig.core.text import counted, printable, version_numbers

_EASYBUILD_ARCHITECTURES = {"aarch64": "AArch64", "ppc64le": "POWER"}
_UNKNOWN = "UNKNOWN"
_HOME = f"{GITHUB}/{GITHUB_ACCOUNT}"


def full_report(report: Report, home: str = _HOME) -> str:
    """`home` is the address of the account that the pull requests are in."""
    return _render("report/report.md.j2", report, home)


def comment(report: Report, home: str = _HOME, link: str = "report.md") -> str:
    return _render("report/comment.md.j2", report, home, link=link)


def _render(template: str, report: Report, home: str, **more: str) -> str:
    def links(repository: str, pull_requests: bool) -> list[str]:
        return [
            f"{home}/easybuild-{repository}/"
            + (f"pull/{change.pull_request}" if pull_requests else f"commit/{escaped(change.commit)}")
            for change in report.changes
            if change.repository == repository and bool(change.pull_request) == pull_requests
        ]

    return templating.render(
        template,
        **more,
        links=links,
        report=report,
        result=_result_line(report),
        overview=[_overview_entry(build, _has_5_2_layout(report)) for build in report.builds],
        system=_system_info(report),
        text=escaped,
        fenced=fenced,
        when=_when,
        shell_words=shlex.join,
    )


def _has_5_2_layout(report: Report) -> bool:
    return version_numbers(report.easybuild.version or "5.2") >= (5, 2)


def _result_line(report: Report) -> str:
    ignoring = "(with --ignore-test-failure) " if "--ignore-test-failure" in report.reductions else ""
    work = "Verification" if hasattr(report, "verification") else "Build"
    line = f"{work} succeeded {ignoring}for {report.succeeded} out of {report.total}"
    if report.run and _has_5_2_layout(report):
        line += f" (total: {_spelt_out((report.run.finished - report.run.started).total_seconds())})"
    requested = report.posted.requested if report.posted else sum(bool(b.requested) for b in report.builds)
    return line if requested is None else f"{line} ({requested} easyconfigs in total)"


def _spelt_out(seconds: float) -> str:
    minutes, second = divmod(int(seconds), 60)
    hour, minute = divmod(minutes, 60)
    parts = [(hour, "hour")] * bool(hour) + [(minute, "min")] * bool(minutes) + [(second, "sec")]
    return " ".join(counted(count, unit) for count, unit in parts)


def _overview_entry(build: Build, new_layout: bool) -> str:
    name = f"_{escaped(build.easyconfig)}_"
    if build.status in ("built", "cached", "stopped"):
        head = f"**SUCCESS** {name}"
    else:
        head = f"**FAIL** {name} **(build issue)**" if new_layout else f"**FAIL (build issue)** {name}"
    if build.reason:
        note = f"({'skipped: ' if build.status == 'skipped' else ''}{escaped(build.reason)})"
    else:
        note = f"(log: {escaped(build.log)})" if build.status == "failed" and build.log else ""
    if build.ccache:
        note = f"{note} (ccache hits: {build.ccache.hits}, misses: {build.ccache.misses})".strip()
    if build.log_url:
        note = f"(partial log available at {escaped(build.log_url)})"
    return f" * {head} \n  {note}" if new_layout else f" * {head} {note}"


def _system_info(report: Report) -> dict[str, str]:
    system = report.system
    facts = {
        "core count": system.cores,
        "cpu arch": _EASYBUILD_ARCHITECTURES.get(system.arch or "", system.arch),
        "cpu arch name": system.microarch,
        "cpu model": system.cpu_model,
        "gcc version": system.gcc,
        "glibc version": system.glibc,
        "hostname": system.hostname,
        "os name": system.os_name,
        "os type": "Linux",
        "os version": system.os_version,
        "platform name": system.arch and f"{system.arch}-unknown-linux",
        "python version": system.python,
        "total memory": system.memory_mib,
    }
    return {name: escaped(value) for name, value in facts.items()}


def escaped(value: object) -> str:
    """One line that Markdown shows as it is. Ordinary names pass unchanged, for programs that read these."""
    if value is None:
        return _UNKNOWN
    line = " ".join(printable(str(value)).split("\n"))
    return re.sub(r"[\\`*<\[\]|~$]|&(?=\w+;|#)|(?<![^\W_])_|_(?![^\W_])|@(?=\w)", r"\\\g<0>", line)


def fenced(lines: Iterable[str], closing_extra: str = "") -> str:
    body = printable("\n".join(lines))
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall(r"`{3,}", body))])
    return f"{fence}\n{body}\n{fence}{closing_extra}"


def _when(moment: datetime) -> str:
    return moment.astimezone(UTC).strftime("%a, %d %b %Y %H:%M:%S +0000 (UTC)")
