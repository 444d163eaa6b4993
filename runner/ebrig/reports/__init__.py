"""The views of a report, and reading one back."""

from collections.abc import Callable

from ebrig.model.report import Report
from ebrig.reports import html, junit, markdown

VIEWS: dict[str, Callable[[Report], str]] = {
    "json": lambda report: report.model_dump_json(indent=2) + "\n",
    "markdown": markdown.full_report,
    "comment": markdown.comment,
    "junit": junit.render,
    "html": html.of_run,
}
