"""What `eb --show-system-info` prints, which is all that many issues hold."""

import re

from ebrig.core.report import Finding, Gpu, Posted, Report, System
from ebrig.reports.parsing import comment, common

KIND = "system-info"
# A page shows its stars as bullets or drops them, and may escape its arrows.
_SECTION = re.compile(r"^[ \t*•+-]*(OS|CPU|GPU|software):[ \t]*$", re.MULTILINE)
_ARROW = r"^[ \t]*(?:-?(?:>|&gt;)|→)[ \t]*"
_LONGEST = 20_000


def read_all(text: str) -> list[Report]:
    starts = [match.start() for match in _SECTION.finditer(text) if match[1] == "OS"]
    hosts = [
        re.search(r"System information \((\S+)\):\s*$", text[max(0, start - 300) : start]) for start in starts
    ]
    parts = zip(starts, [*starts[1:], len(text)], hosts, strict=False)
    reports = (_read(text[start:end][:_LONGEST], host[1] if host else None) for start, end, host in parts)
    found = list({report.model_dump_json(): report for report in reports if report}.values())
    version = re.search(r"This is EasyBuild (\S+) \(framework: (\S+), easyblocks: (\S+)\)", text)
    if version and len(found) == 1:
        found[0].easybuild.version, found[0].easybuild.easyblocks_version = version[2], version[3]
    return found


def _read(text: str, host: str | None) -> Report | None:
    _, *parts = _SECTION.split(text)
    sections = dict(reversed(list(zip(parts[::2], parts[1::2], strict=True))))
    system, processor, software = (_facts(sections.get(name, "")) for name in ("OS", "CPU", "software"))
    if "name" not in system:
        return None
    platform = system.get("platform name", "").partition("-")[0]
    cores = processor.get("cores", "")
    facts = System(
        hostname=host,
        os_name=system["name"],
        os_version=system.get("version"),
        arch=common.ARCHITECTURES.get(processor.get("architecture", "")) or platform or None,
        cpu_model=processor.get("model"),
        microarch=processor.get("arch name"),
        cores=int(cores) if re.fullmatch(r"[0-9]{1,9}", cores) else None,
        glibc=software.get("glibc version"),
        python=software.get("Python version"),
        gpus=_gpus(sections.get("GPU", "")),
    )
    message = (
        "The text describes a system, and holds no test report. ebrig assumes that a build failed there."
    )
    finding = Finding(kind=KIND, message=message, advice="Give the log of that build to --their-log.")
    return Report(
        status="failed", succeeded=None, total=None, system=facts, findings=[finding], posted=Posted()
    )


def _facts(section: str) -> dict[str, str]:
    pairs = re.findall(_ARROW + r"([A-Za-z ]{1,20}): *(\S.*)", section, re.MULTILINE)
    return {name: value.strip() for name, value in reversed(pairs) if not value.startswith("UNKNOWN")}


def _gpus(section: str) -> list[Gpu]:
    gpus, vendor = [], ""
    for line in re.findall(_ARROW + r"(.*\S)", section, re.MULTILINE):
        if card := re.fullmatch(r"([0-9]{1,4})x (.+)", line):
            gpus.append(comment.gpu(card[1], vendor, card[2]))
        else:
            vendor = line
    return gpus
