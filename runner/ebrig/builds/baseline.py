"""`ebrig build --baseline`: does a failed easyconfig fail in the same way without the change?"""

from collections.abc import Callable
from pathlib import Path

from ebrig.builds.run import Run
from ebrig.core.errors import EbrigError
from ebrig.core.files.trees import copy_files
from ebrig.core.process import Watch
from ebrig.core.progress import Progress
from ebrig.core.report import Baseline, Build, Finding, Report
from ebrig.core.request import BuildRequest
from ebrig.core.text import at_most, plain_name
from ebrig.easybuild import arguments, changes, layout, releases
from ebrig.easybuild.git import Repository
from ebrig.reports import comparison, same_failure

Builder = Callable[[BuildRequest, Progress], Report]
_OF_THE_CHANGE = (*arguments.CHANGES, "include-easyblocks", "easystack")
_CONCLUSIONS = {
    "passes": "passes, so the change is the likely cause",
    "same-failure": "fails in the same way, so the change is not the cause",
    "different-failure": "fails too, but in another way",
    "failed": "fails too; whether in the same way is not known",
    "inconclusive": "could not be built",
}


def add_to(report: Report, run: Run, build: Builder) -> None:
    if report.status != "failed" or not run.directory.has_plan():
        return
    for failed in [each for each in report.builds if each.status == "failed"]:
        run.journal.add_report(report)
        baseline, finding, earlier = _try_earlier(run, report, failed, build)
        report.baselines.append(baseline)
        causes = sum(each.easyconfig is not None or each.kind == "baseline" for each in report.findings)
        report.findings.insert(causes, finding)
        if earlier and earlier.status == "interrupted":
            break


def _try_earlier(
    run: Run, report: Report, failed: Build, build: Builder
) -> tuple[Baseline, Finding, Report | None]:
    name = failed.easyconfig
    folder = run.directory.path / "baseline" / plain_name(name.removesuffix(".eb"))
    try:
        if not (found := _earlier_request(run, report, name, folder)):
            message = f"{name} has no other version to compare with: it is new, or was not changed."
            finding = Finding(kind="baseline", message=message)
            return Baseline(easyconfig=name, outcome="absent"), finding, None
        run.progress.phase(f"Building {name} as it is in {found[1]}")
        earlier = build(found[0].replace(earlier_image=report.image), run.progress)
    except EbrigError as error:
        finding = Finding(
            kind="baseline", message=f"{name} has no baseline: {error.message}", advice=error.remedy
        )
        return Baseline(easyconfig=name, outcome="inconclusive"), finding, None

    baseline = Baseline(
        easyconfig=name, origin=found[1], outcome="inconclusive", directory=run.directory.relative(folder)
    )
    twin = next((each for each in earlier.builds if each.requested and each.status == "failed"), None)
    evidence = [finding.message for finding in earlier.findings[:1]]
    if comparison.passed(earlier):
        baseline.outcome = "passes"
    elif twin and earlier.status == "failed":
        result = same_failure.compare(earlier, twin, report, failed, on_one_system=True)
        # That the change also mends some failures does not make it the cause of the others.
        baseline.outcome = "same-failure" if result.adds_nothing else result.outcome
        baseline.new_failures = result.new
        evidence.append(result.reason)
        # Without its sources, or on an EasyBuild that cannot read it, it was never really tried.
        if baseline.outcome != "same-failure" and twin.failed_step in (None, "fetch"):
            baseline.outcome, baseline.new_failures = "inconclusive", []
    conclusion = _CONCLUSIONS[baseline.outcome]
    if baseline.outcome == "different-failure" and baseline.new_failures:
        conclusion = (
            f"fails too, but the change adds these failures: {', '.join(at_most(3, baseline.new_failures))}"
        )
    finding = Finding(
        kind="baseline",
        message=f"As it is in {found[1]}, {name} {conclusion}.",
        evidence=evidence,
        advice=f"That run is in {baseline.directory}.",
    )
    return baseline, finding, earlier


def _earlier_request(run: Run, report: Report, name: str, folder: Path) -> tuple[BuildRequest, str] | None:
    request, ran = run.request, run.provenance.request
    watch = Watch(run.progress.log, run.watchdog.check_signals)
    options = request.options.replace(easybuild=ran.options.easybuild)
    given = arguments.parse(request.eb_args)
    words = [str(argument) for argument in given if argument.name not in _OF_THE_CHANGE]
    kept = run.directory.path / "changes" / f"before-{folder.name}"
    if change := next((change for change in report.changes if change.repository == "easyconfigs"), None):
        path = changes.export_earlier(Repository("easyconfigs", options, watch), change, name, kept)
        words.append(f"--from-commit={change.base}")
        origin = f"the base of the change ({str(change.base)[:12]})"
    else:
        release = releases.obtain(options, run.progress, watch)
        shipped = release.shipped_easyconfigs().get(name)
        nodes = run.directory.read_plan().nodes
        # A patch in a folder of the user's is found before the one that EasyBuild ships.
        all_shipped = all(node.path.startswith(layout.SHIPPED) for node in nodes) and not options.robot_path
        if not (shipped and release.easyconfigs) or (all_shipped and len(words) == len(given)):
            return None
        copy_files((release.easyconfigs / shipped).parent, kept)
        path, origin = kept / name, f"EasyBuild {release.version}"
    if not path:
        return None
    # The user's folders may hold the change. They give only what the base lacks, such as sources.
    own = [Path(each).parent for each in ran.easyconfigs if each.startswith("/")]
    last_resort = tuple(dict.fromkeys([*own, *options.robot_path]))
    options = options.replace(out=folder, baseline=False, check=False, robot_path=(), ccache=False)
    earlier = BuildRequest(
        easyconfigs=(str(path),), eb_args=tuple(words), options=options, last_resort=last_resort
    )
    return earlier, origin
