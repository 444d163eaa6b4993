"""The few lines that EasyBuild posts under a pull request."""

import re

from ebrig.core.host import cpu
from ebrig.core.report import Gpu, Report, System
from ebrig.reports.parsing import common

_SYSTEM_LINE = re.compile(
    r"\s{0,200}(?:(?P<host>\S{1,255}) - )?(?:Linux|Darwin) (?P<os>[^,]{1,200}), "
    r"(?P<rest>.{1,8000}?), Python (?P<python>\S+)"
)
_GPU_START = re.compile(r", (\d{1,4}) x (NVIDIA|AMD) ")
_AMD_DETAILS = re.compile(r"(.*) \((?:model|device id): .*?driver: (.*)\)")


def read(text: str) -> Report | None:
    if not (summary := common.SUMMARY.search(text)):
        return None
    before, after = text[: summary.start()], text[summary.end() :]
    author = re.match(r"Test report by @([\w\\-]+(?:\[bot\])?)", before)
    # One line, however a mail program wrapped it. Runs of spaces within a CPU's name stay.
    line = _SYSTEM_LINE.match(common.unescaped(re.sub(r" ?\n", " ", after[:10000])))
    if not author and not line:
        return None
    printed = re.search(r"\b(SUCCESS|FAILED)\**\s*$", before[-200:])
    # Only what directly follows can be ebrig's note on a comment of its own.
    notes = re.search(r"See \S+ for a full test report\.((?:\s*(?:Note:|This run has).*)*)", after)
    report = common.from_summary(summary, printed[1] if printed else None, notes[1] if notes else "")
    report.system = _system(line) if line else System(gpus=None)
    report.builds = common.overview(before.partition("Overview of tested easyconfigs")[2])
    using = " ".join(before.split()).partition("Using easyblocks from")[2]
    report.easybuild.easyblock_prs = common.pull_requests(using, "easyblocks")
    commit = re.search(r"easybuild-easyblocks(?:/commit/|@)([0-9a-f]{7,40})", using)
    link = re.search(r"See\s+<?(https?://[^\s<>]+)\S*\s+for\s+a\s+full\s+test\s+report", after[:10000])
    assert report.posted
    report.posted.author = common.unescaped(author[1]) if author else None
    report.posted.easyblocks_commit = commit[1] if commit else None
    report.posted.full_report_url = link[1] if link else None
    report.posted.layout_since, report.posted.layout_before = _releases_of_layout(summary[0], line, report)
    return report


def _releases_of_layout(summary: str, line: re.Match[str] | None, report: Report) -> tuple[str | None, ...]:
    rest, ran = line["rest"] if line else "", report.total is not None
    brought_in = {
        "4.2.1": report.system.arch,
        "4.3.1": re.search(r"in\s+total", summary),
        "4.4.2": report.reductions,
        "4.5.0": " x NVIDIA " in rest,
        "4.5.4": " x AMD " in rest,
        "4.7.0": not ran,
        "5.0.0": "(device id: " in rest,
        "5.2.0": "(total:" in summary,
    }
    ended_by = {
        "4.2.1": line and rest.partition(", ")[0] not in common.ARCHITECTURES,
        "4.3.1": re.search(r"this\s+PR", summary),
        "5.0.0": line and line["python"].startswith(("2.", "3.5.")),
        "5.2.0": ran and "(total:" not in summary,
    }
    since = max((release for release, seen in brought_in.items() if seen), default=None)
    return since, min((release for release, seen in ended_by.items() if seen), default=None)


def _system(line: re.Match[str]) -> System:
    processor, *cards = _GPU_START.split(line["rest"])
    first, comma, others = processor.partition(", ")
    names_arch = bool(comma) and first in common.ARCHITECTURES
    model = others if names_arch else processor
    tag = re.search(r" \(([a-z][a-z0-9_.]*)\)$", model)
    microarch = tag[1] if tag and _is_archspec_name(tag[1]) else None
    name, version = _name_and_version(line["os"])
    return System(
        hostname=line["host"],
        os_name=name,
        os_version=version,
        arch=common.ARCHITECTURES[first] if names_arch else None,
        cpu_model=model.removesuffix(f" ({microarch})").strip(),
        microarch=microarch,
        gpus=[gpu(*cards[start : start + 3]) for start in range(0, len(cards), 3)],
        python=line["python"],
    )


def _is_archspec_name(word: str) -> bool:
    """A CPU's own name may end in a word such as (raw). Other releases of archspec have other names."""
    return word in cpu.targets() or bool(re.search(r"[\d_]|lake$|rapids$|forest$|graviton", word))


def _name_and_version(text: str) -> tuple[str, str | None]:
    """Both may hold spaces. The version starts with a digit, or is the last word before any bracket."""
    parts = re.fullmatch(r"(.+?) (\d.*)", text) or re.fullmatch(r"([^(]+) ([^\s(]+(?: \(.*)?)", text)
    return (parts[1], parts[2]) if parts else (text, None)


def gpu(count: str, vendor: str, text: str) -> Gpu:
    if details := _AMD_DETAILS.fullmatch(text):
        return Gpu(count=int(count), vendor=vendor, model=details[1], driver=details[2])
    model, comma, driver = text.rpartition(", ")
    return Gpu(
        count=int(count), vendor=vendor, model=model if comma else text, driver=driver if comma else None
    )
