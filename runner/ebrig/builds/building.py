"""`ebrig build`: once it has started, it ends with a report."""

from ebrig.builds import baseline, pipeline
from ebrig.builds.lock.outputs import complete
from ebrig.builds.run import Run
from ebrig.core.progress import Progress
from ebrig.core.report import Report
from ebrig.core.request import BuildRequest
from ebrig.easybuild import arguments, configuration


def build_and_report(request: BuildRequest, progress: Progress) -> Report:
    """Raises UsageError, leaving nothing behind, if the request is refused."""
    if (request := with_its_executor(request)).options.executor != "local":
        from ebrig.builds.cluster import attending as cluster  # slow to load

        return cluster.build(request, progress)
    with Run(request, progress).reporting() as run:
        report = pipeline.build(run)
        complete(report, run.directory.path, run.cache, run.secrets, run.watchdog.check_signals)
        follow_up(report, run)
        return run.save(report)


def follow_up(report: Report, run: Run) -> None:
    """Adds the further runs that were asked for."""
    if run.options.baseline:
        baseline.add_to(report, run, build_and_report)
    if run.options.check:
        from ebrig.builds import checking  # its readers of archives are slow to load

        checking.add_to(report, run, build_and_report)


def with_its_executor(request: BuildRequest) -> BuildRequest:
    """What only fetches, checks or edits files needs no compute node, and may need this host's network."""
    words = list(map(str, configuration.shared_by(request))) if request.options.executor != "local" else []
    stays_here = arguments.only_fetch(words) or arguments.utility_option_among(words)
    return request.with_options(executor="local") if stays_here else request
