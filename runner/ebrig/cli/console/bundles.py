"""The closing words of the commands that are about bundles."""

import shlex
from typing import TYPE_CHECKING

from ebrig.cli.console.results import lines_of, say, show_report
from ebrig.core.errors import HostError
from ebrig.core.report import Finding, Report

if TYPE_CHECKING:
    from ebrig.bundle.comparison import BundleComparison
    from ebrig.bundle.export.exporting import Exported
    from ebrig.bundle.install.installing import Installed
    from ebrig.site.removing import Removed
    from ebrig.site.rollback import RolledBack

_MOST_DIFFERENCES = 200
_MOST_LIBRARIES = 30
_ALWAYS_SHOWN = ("not-checked", "module-syntax", "emulated", "verified")


def show_exported(exported: "Exported") -> None:
    if not exported.file:
        verdict = "The software does not run in that image. Nothing was written."
        say([*lines_of(exported.findings), "", verdict])
        return
    needs = exported.needs
    rows = {
        "Holds": exported.software,
        "Leaves out": exported.left_out,
        "Prefix": [needs["prefix"]],
        "Needs": [
            needs["arch"],
            f"CPU {needs['cpu']['target'] or needs['cpu']['flags']}",
            needs["glibc"] and f"glibc {needs['glibc']}",
            needs["libstdcxx"] and f"GLIBCXX_{needs['libstdcxx']}",
            *(f"CUDA capability {each}" for each in needs["cuda_capabilities"]),
        ],
        "OS libraries": needs["os_libraries"][:_MOST_LIBRARIES]
        + ["..."] * bool(needs["os_libraries"][_MOST_LIBRARIES:]),
        "OS packages": [" or ".join(group) for group in needs["os_packages"]],
        "Image": [exported.image],
    }
    lines = [f"  {name}: {', '.join(filter(None, values))}" for name, values in rows.items() if any(values)]
    warnings = [each.replace(message=f"Warning: {each.message}") for each in exported.findings]
    say([f"Wrote {exported.file}{', signed' * exported.is_signed}", *lines, *lines_of(warnings)])


def show_verification(report: Report) -> None:
    """How far it went is said however many findings there are."""
    account = [finding for finding in report.findings if finding.kind in _ALWAYS_SHOWN]
    say(lines_of(account))
    show_report(report.replace(findings=[f for f in report.findings if f not in account]))


def show_installed(installed: "Installed") -> None:
    names = ", ".join(installed.modules)
    loading = [f"  module use {shlex.quote(path)}" for path in installed.module_paths]
    loading += [f"  module load {shlex.join(words)}" for words in installed.load]
    rows = {
        "Add": installed.changes.added,
        "Replace": installed.changes.replaced,
        "Leave": installed.changes.left,
        "Update the record of": installed.records_updated,
        "Depend on what is replaced": installed.dependants,
    }
    done = f"Installed {names} in {installed.directory}."
    if installed.records_updated and not (installed.changes.added or installed.changes.replaced):
        done = f"{installed.directory} has the same files already, so only their records were updated."
    closing = {
        "installed": [f"{done} To use it:", *loading],
        "unchanged": [f"Nothing to do: {names} is already installed in {installed.directory}."],
        "planned": [
            f"Nothing was written. This is what would happen in {installed.directory}:",
            *(f"  {title}: {', '.join(modules)}" for title, modules in rows.items() if modules),
        ],
        "failed": [
            "It would not run on this host, so nothing was installed. For other nodes, add --no-host-check."
        ],
    }
    _close(installed.findings, *closing[installed.status])


def show_removed(removed: "Removed") -> None:
    done = f"Removed {', '.join(removed.modules)}. Until the next change, ebrig site rollback brings it back."
    _close(removed.findings, done if removed.modules else "Nothing was removed.")


def show_rolled_back(result: "RolledBack") -> None:
    closing = {
        "rolled-back": f"Took back the last change, of {', '.join(result.modules)}.",
        "forgotten": "Freed what was kept. The last change can no longer be taken back.",
        "unchanged": "Nothing was changed.",
    }
    _close(result.findings, closing[result.status])


def exit_code_after(findings: list[Finding]) -> int:
    """Of a change to a tree, which is made even if the command that follows it fails."""
    return HostError.exit_code * any(each.kind == "after-install" for each in findings)


def _close(findings: list[Finding], *lines: str) -> None:
    say([*lines_of(findings), *[""] * bool(findings), *lines])


def show_differences(comparison: "BundleComparison") -> None:
    if comparison.identical:
        say(["The bundles are identical: the same files, from the same origin, with the same needs."])
        return
    lines = [f"{number}: {name}" for number, name in enumerate(comparison.bundles, 1)]
    for title, differences in (("Files", comparison.files), ("Origin and needs", comparison.facts)):
        lines += ["", f"{title}: {len(differences) or 'no'} difference{'s' * (len(differences) != 1)}"]
        for difference in differences[:_MOST_DIFFERENCES]:
            lines.append(f"  {difference.name}")
            lines += [f"    {n}: {(text or 'absent')[:200]}" for n, text in enumerate(difference.values, 1)]
        lines += ["  and more, which --json lists"] * (len(differences) > _MOST_DIFFERENCES)
    say(lines)
