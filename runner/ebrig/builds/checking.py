"""`ebrig build --check`: does a second build, as on another host and day, give the same bytes?"""

from collections.abc import Callable, Iterator, Mapping, Sequence

from ebrig.builds.actions.action import changes
from ebrig.builds.run import Run
from ebrig.builds.sameness import comparing
from ebrig.builds.sameness.comparing import KIND, Built
from ebrig.cache.builds import BuildCache
from ebrig.core.errors import EbrigError, as_host_error
from ebrig.core.host import machine
from ebrig.core.lock import by_name
from ebrig.core.progress import Progress
from ebrig.core.report import Build, Finding, Report
from ebrig.core.request import BuildRequest
from ebrig.core.run_directory import RunDirectory
from ebrig.easybuild import arguments, configuration, layout

FOLDER = "check"


def add_to(report: Report, run: Run, build: Callable[[BuildRequest, Progress], Report]) -> None:
    """The status stays as it is."""
    passed = {
        name: each
        for name, each in by_name(report.builds).items()
        if each.requested and each.status in ("built", "cached") and not each.stack
    }
    if not passed or report.status in ("error", "interrupted"):
        return
    run.journal.add_report(report)
    run.progress.phase("Building a second time, to compare the files")
    try:
        parallel = _other_number_of_jobs(run, list(passed.values()))
        again = build(_varied(run, report, parallel), run.progress)
        hosts = [layout.VARIED_HOST_NAME, str(parallel), str(machine.cores() - 1)]
        report.findings += map(run.secrets.mask_model, _compare(run, report, passed, again, hosts))
    except (EbrigError, OSError) as error:
        cause = error if isinstance(error, EbrigError) else as_host_error(error)
        message = f"The files were not compared: {cause.message}"
        report.findings.append(Finding(kind=KIND, message=message, advice=cause.remedy))


def _other_number_of_jobs(run: Run, passed: Sequence[Build]) -> int:
    chosen = arguments.value_of(configuration.shared_by(run.request), "parallel") or ""
    cores = int(chosen) if chosen.isdigit() else max(each.cores or machine.cores() for each in passed)
    # One fewer, unless the build would then be serial and hide a race.
    return cores - 1 if cores > 2 else cores + 1


def _varied(run: Run, report: Report, parallel: int) -> BuildRequest:
    ran = run.provenance.request
    request = run.request.replace(
        easyconfigs=ran.easyconfigs,
        eb_args=(*ran.eb_args, f"--parallel={parallel}"),
        resume=None,
        passed_keys=(),
        earlier_image=report.image,
    )
    unwanted = dict.fromkeys(["check", "baseline", "reuse", "ccache", "push"], False)
    out = run.directory.path / FOLDER
    return request.with_options(**unwanted, easybuild=ran.options.easybuild, out=out, is_varied=True)


def _compare(
    run: Run, report: Report, passed: Mapping[str, Build], again: Report, hosts: Sequence[str]
) -> Iterator[Finding]:
    directories, cache = (
        [run.directory, RunDirectory(run.directory.path / FOLDER)],
        BuildCache(run.cache.directory),
    )
    first, second = (
        Built.in_run(d.path, r, cache) for d, r in zip(directories, (report, again), strict=True)
    )
    old, new = ({node.id: node.inputs for node in each.read_plan().nodes} for each in directories)
    for name, build in passed.items():
        found = comparing.differences(first, second, name, hosts, run.watchdog.check_signals)
        if found is None or (found and old.get(name) != new.get(name)):
            why = "had other inputs" if found else "did not pass"
            yield Finding(
                kind=KIND,
                message=f"The second build of {build.easyconfig} {why}, so its files were not compared.",
                evidence=changes(old[name], new[name])
                if found
                else [each.message for each in again.findings[:1]],
                advice=f"That run is in {FOLDER}/.",
            )
            continue
        build.identical, build.differences = not found, list(map(run.secrets.mask_model, found))
        run.progress.phase(f"{build.easyconfig}: {'not identical' if found else 'identical'}")
        if found:
            yield comparing.finding(
                f"A second build of {build.easyconfig}", found, f"It is in {FOLDER}/trees/."
            )
