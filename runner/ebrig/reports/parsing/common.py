"""What a comment and a full report have in common: the summary and the overview."""

import re

from ebrig.core.report import Build, Finding, Posted, Report, Status

ARCHITECTURES = {
    "x86_64": "x86_64",
    "POWER": "ppc64le",
    "AArch64": "aarch64",
    "AArch32": "aarch32",
    **dict.fromkeys(["RISC-V-64", "RISCV64"], "riscv64"),
    **dict.fromkeys(["RISC-V-32", "RISCV32"], "riscv32"),
    "UNKNOWN": None,
}

# Any space may be a line break: mail programs wrap lines. With "== " in front it is eb's console.
SUMMARY = re.compile(
    r"""(?<!==\s)(?:Build\s+succeeded\s+(?P<ignoring>\(with\s+--ignore-test-failure\)\s+)?
                    for\s+(?P<succeeded>\d{1,9})\s+out\s+of\s+(?P<total>\d{1,9})
        | Failed\s+during\s+parsing\s+of\s+the\s+easyconfigs,\s+so\s+no\s+ecs\s+were\s+built)
        (?:\s+\(total:[^)]{0,60}\))?
        (?:\s+\((?P<requested>\d{1,9})\s+easyconfigs\s+in\s+(?:total|this\s+PR)\))?""",
    re.VERBOSE,
)
_ENTRY_START = re.compile(r"(?:^[ \t*•-]*|\* \*\*)(SUCCESS|FAIL)\b(?=\*\*| )", re.MULTILINE)
# After a crash, a whole traceback stands between the word and the name.
_ENTRY_NAME = re.compile(r"(?:\*\*|\)|^) _?([^\s*]{1,200}?\.y?eb)_?(?=\s|$)")
_OUR_BUILD_STATUS = re.compile(r"\s*(?:\*\*\(build issue\)\*\*)?\s*\((skipped|stopped|interrupted)\b")
_OUR_STATUS = re.compile(
    r"(?:its status is|status of this run is|This run is) \**(partial|error|interrupted)\b"
)


def unescaped(text: str) -> str:
    """ebrig's own reports put a backslash before what Markdown would act on."""
    return re.sub(r"\\([\\`*<\[\]|~$&_@])", r"\1", text)


def pull_requests(text: str, repository: str) -> list[int]:
    """From addresses, or from the short form in which a page shows them."""
    numbers = re.findall(rf"easybuild-{repository}(?:/pull/|#)(\d{{1,9}})", text)
    return list(dict.fromkeys(map(int, numbers)))


def overview(text: str) -> list[Build]:
    starts = list(_ENTRY_START.finditer(text))
    builds = []
    for start, following in zip(starts, [*starts[1:], None], strict=False):
        entry = text[start.end() : following.start() if following else None]
        if not (name := _ENTRY_NAME.search(entry)):
            continue
        log = re.search(r"partial log available at ([^\s)]+)", entry)
        ours = _OUR_BUILD_STATUS.match(entry[name.end() :])
        status = ours[1] if ours else "built" if start[1] == "SUCCESS" else "failed"
        known = {"easyconfig": unescaped(name[1]), "status": status, "log_url": log[1] if log else None}
        builds.append(Build.model_validate(known))
    return builds


def from_summary(summary: re.Match[str], printed: str | None, text: str) -> Report:
    """`printed` is the status word, which only comments on easyconfigs have."""
    succeeded, total, requested = (
        int(n) if n else None for n in summary.group("succeeded", "total", "requested")
    )
    passed = printed == "SUCCESS" if printed else total is not None and succeeded == total
    status: Status = "success" if passed else "failed"
    if ours := _OUR_STATUS.search(text):
        status = ours[1]  # type: ignore[assignment]
    report = Report(status=status, succeeded=succeeded, total=total, posted=Posted(requested=requested))
    if total is None:
        report.findings.append(Finding(kind="easyconfig-error", message="The easyconfigs did not parse."))
    if total == 0:
        message = "Nothing was built: 0 out of 0 counts as a success for EasyBuild."
        report.findings.append(
            Finding(kind="nothing-built", message=message, advice="Ask for a run with --rebuild.")
        )
    if summary["ignoring"]:
        report.reductions.append("--ignore-test-failure")
        message = "It was run with --ignore-test-failure, so its tests may have failed."
        report.findings.append(Finding(kind="partial", message=message))
    return report
