"""`ebrig build --baseline`: does a failed easyconfig fail in the same way without the change?"""

from pathlib import Path

from ebrig.easybuild import arguments, layout, releases
from ebrig.errors import EbrigError
from ebrig.github import changes
from ebrig.github.git import Repository
from ebrig.model.progress import Progress
from ebrig.model.report import Baseline, Build, Finding, ImageInfo, Report
from ebrig.model.request import BuildRequest
from ebrig.model.text import plain_name
from ebrig.process import Watch, Watchdog
from ebrig.reports import comparison, stored
from ebrig.reproduction import verdict
from ebrig.reproduction.reading import cause_of
from ebrig.runs import records
from ebrig.store.trees import copy_files, link_or_copy
from ebrig.workflows import build as building

_OF_THE_CHANGE = (*arguments.CHANGES, "include-easyblocks", "easystack")
_CONCLUSIONS = {
    "passes": "passes, so the change is the likely cause",
    "same-failure": "fails in the same way, so the change is not the cause",
    "different-failure": "fails too, but in another way",
    "failed": "fails too; whether in the same way is not known",
    "inconclusive": "could not be built",
}


def build(request: BuildRequest, progress: Progress, image: ImageInfo | None = None) -> Report:
    """Build, and then the baselines if they were asked for."""
    report = building.build(request, progress, image)
    assert report.run
    run = Path(report.run.directory)
    if not request.options.baseline or report.status != "failed" or not records.has_plan(run):
        return report
    for failed in [build for build in report.builds if build.status == "failed"]:
        baseline, finding, earlier = _try_earlier(request, report, failed, progress)
        report.baselines.append(baseline)
        causes = sum(each.easyconfig is not None or each.kind == "baseline" for each in report.findings)
        report.findings.insert(causes, finding)
        stored.save(report, run)
        if earlier and earlier.status == "interrupted":
            break
    return report


def _try_earlier(
    request: BuildRequest, report: Report, failed: Build, progress: Progress
) -> tuple[Baseline, Finding, Report | None]:
    assert report.run
    name, run = failed.easyconfig, Path(report.run.directory)
    folder = run / "baseline" / plain_name(name.removesuffix(".eb"))
    try:
        found = _earlier_request(request, report, name, folder, progress)
        if not found:
            message = f"{name} has no other version to compare with: it is new, or was not changed."
            return (
                Baseline(easyconfig=name, outcome="absent"),
                Finding(kind="baseline", message=message),
                None,
            )
        progress.phase(f"Building {name} as it is in {found[1]}")
        earlier = building.build(found[0], progress, report.image)
    except EbrigError as error:
        finding = Finding(
            kind="baseline", message=f"{name} has no baseline: {error.message}", advice=error.remedy
        )
        return Baseline(easyconfig=name, outcome="inconclusive"), finding, None

    baseline = Baseline(
        easyconfig=name, origin=found[1], outcome="inconclusive", directory=str(folder.relative_to(run))
    )
    twin = next((build for build in earlier.builds if build.requested and build.status == "failed"), None)
    if comparison.passed(earlier):
        baseline.outcome = "passes"
    elif twin and earlier.status == "failed":
        baseline.outcome = verdict.likeness(twin, cause_of(earlier, twin), failed, cause_of(report, failed))[
            0
        ]
        # Without its sources, or on an EasyBuild that cannot read it, it was never really tried.
        if baseline.outcome != "same-failure" and twin.failed_step in (None, "fetch"):
            baseline.outcome = "inconclusive"
    finding = Finding(
        kind="baseline",
        message=f"As it is in {found[1]}, {name} {_CONCLUSIONS[baseline.outcome]}.",
        evidence=[finding.message for finding in earlier.findings[:1]],
        advice=f"That run is in {baseline.directory}.",
    )
    return baseline, finding, earlier


def _earlier_request(
    request: BuildRequest, report: Report, name: str, folder: Path, progress: Progress
) -> tuple[BuildRequest, str] | None:
    assert report.run
    run, watch = Path(report.run.directory), Watch(progress.log, Watchdog().check)
    ran = records.request(run)
    options = request.options.model_copy(update={"easybuild": ran.options.easybuild})
    given = arguments.parse(request.eb_args)
    words = [str(argument) for argument in given if argument.name not in _OF_THE_CHANGE]
    kept = run / "changes" / f"before-{folder.name}"
    if change := next((change for change in report.changes if change.repository == "easyconfigs"), None):
        path = changes.export_earlier(Repository("easyconfigs", options, watch), change, name, kept)
        words, origin = (
            [*words, f"--from-commit={change.base}"],
            f"the base of the change ({str(change.base)[:12]})",
        )
    else:
        release = releases.obtain(options, progress, watch)
        shipped = release.shipped_easyconfigs().get(name)
        all_shipped = all(node.path.startswith(layout.SHIPPED) for node in records.plan(run).nodes)
        if not (shipped and release.easyconfigs) or (all_shipped and len(words) == len(given)):
            return None
        copy_files((release.easyconfigs / shipped).parent, kept)
        path, origin = kept / name, f"EasyBuild {release.version}"
    if not path:
        return None
    # Its sources may lie beside the changed file.
    for source in {Path(source.name).name for build in report.builds for source in build.sources}:
        for found in (Path(each).with_name(source) for each in ran.easyconfigs if each.startswith("/")):
            if found.is_file():
                link_or_copy(found, kept / source)
    options = options.model_copy(update={"out": folder, "baseline": False})
    return BuildRequest(easyconfigs=(str(path),), eb_args=tuple(words), options=options), origin
