"""`ebrig build`: whatever happens once it has started, it ends with a report."""

from ebrig.builds.graph import Graph
from ebrig.errors import EbrigError, HostError, UsageError, as_host_error
from ebrig.model.progress import Progress
from ebrig.model.report import ImageInfo, Report
from ebrig.model.request import BuildRequest
from ebrig.reports import stored
from ebrig.runs.directory import RunDirectory
from ebrig.workflows.run import Run


def build(request: BuildRequest, progress: Progress, earlier_image: ImageInfo | None = None) -> Report:
    """Raises UsageError, leaving nothing behind, if the request is refused."""
    run = Run(request, progress, earlier_image)
    with run.watchdog.catching_signals():
        try:
            with run.underway():
                for node, outcome in Graph(*run.prepare()).build():
                    run.summary.outcomes[node.id] = outcome
        except UsageError:
            run.directory.release()
            raise
        except EbrigError as error:
            run.summary.cut_short_by = error
        except Exception as error:
            run.summary.cut_short_by = as_host_error(error)
        report = run.secrets.mask_model(run.summary.report())
        try:
            _save(report, run.directory)
        except OSError as error:
            raise HostError(
                f"Could not write the report into {run.directory.path}: {error.strerror}.",
                "Free some space, or choose another --out.",
            ) from None
    return report


def _save(report: Report, directory: RunDirectory) -> None:
    directory.tidy()
    try:
        stored.save(report, directory.path)
    except OSError:
        directory.drop_work()  # on a full disk, the report matters more
        stored.save(report, directory.path)
