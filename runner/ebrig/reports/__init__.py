"""Reports: their views, parsers for EasyBuild's own, comparison, diagnosis, and posting to GitHub."""

from collections.abc import Callable

from ebrig.core.report import Report
from ebrig.reports import junit, markdown

VIEWS: dict[str, Callable[[Report], str]] = {
    "json": lambda report: report.model_dump_json(indent=2) + "\n",
    "markdown": markdown.full_report,
    "comment": markdown.comment,
    "junit": junit.render,
}
