"""`ebrig build`: once it has started, it ends with a report."""

from ebrig.builds import baseline, pipeline
from ebrig.builds.run import Run
from ebrig.core.progress import Progress
from ebrig.core.report import ImageInfo, Report
from ebrig.core.request import BuildRequest


def build_and_report(
    request: BuildRequest, progress: Progress, earlier_image: ImageInfo | None = None
) -> Report:
    """Raises UsageError, leaving nothing behind, if the request is refused."""
    with Run(request, progress, earlier_image).reporting() as run:
        report = pipeline.build(run)
        if request.options.baseline:
            baseline.add_to(report, run)
        return run.save(report)
