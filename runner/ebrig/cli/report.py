"""`ebrig report`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ebrig.cli import options
from ebrig.model.choices import REPORT_FORMATS

app = typer.Typer(
    help="Show and post ebrig's reports, and read EasyBuild's.", no_args_is_help=True, rich_markup_mode=None
)
_Run = Annotated[Path, typer.Argument(metavar="RUN", help="A run directory, a report.json, or -.")]


@app.command()
@options.taking("cache_dir")
def show(
    flags: options.Flags,
    run: _Run,
    view: Annotated[str, options.format_option(REPORT_FORMATS)] = "markdown",
    as_json: options.Json = False,
) -> None:
    """Print the report of a run."""
    from ebrig.console.progress import PlainProgress
    from ebrig.reports import VIEWS, stored
    from ebrig.workflows import cache, leftovers
    from ebrig.workflows.options import without_system

    report = stored.load(run)
    print(VIEWS["json" if as_json else view](report), end="")
    settings = without_system(flags)
    leftovers.clear(settings)
    if pruned := cache.pruned_from(report, run, settings):
        PlainProgress(False).warning(pruned)


@app.command()
@options.taking(*options.OF_GITHUB)
def parse(
    flags: options.Flags,
    source: Annotated[
        str,
        typer.Argument(
            metavar="FILE",
            help="A comment, a full report or a whole thread: a file, -, or its address on GitHub.",
        ),
    ],
    follow: Annotated[
        bool | None,
        typer.Option(help="Fetch the full reports and logs that it links to. Default: only for an address."),
    ] = None,
    as_json: options.Json = False,
) -> None:
    """Print the EasyBuild test reports in a text, as a JSON list of ebrig's."""
    from ebrig.console.progress import PlainProgress
    from ebrig.workflows.options import without_system
    from ebrig.workflows.understanding import read_reports

    reports = read_reports(source, without_system(flags), PlainProgress(False), follow)
    print(json.dumps([report.model_dump(mode="json") for report in reports], indent=2, ensure_ascii=False))


@app.command()
@options.taking("github_url", "github_api_url", "github_account", "proxy")
def post(
    flags: options.Flags,
    run: _Run,
    pull_request: Annotated[
        int | None, typer.Option("--pr", metavar="N", min=1, help="Default: the one that it was built from.")
    ] = None,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only print the comment.")] = False,
    as_json: options.Json = False,
    yes: options.Yes = False,
) -> None:
    """Comment on the pull request, with the full report as a gist. The token comes from GITHUB_TOKEN."""
    from ebrig.workflows import post as posting
    from ebrig.workflows.options import without_system

    result = posting.post(run, pull_request, without_system(flags), dry_run)
    print(json.dumps(result, indent=2) if as_json else "\n".join(result["comments"]) or result["text"])


@app.command()
def schema() -> None:
    """Print the JSON Schema of report.json."""
    from ebrig.reports import stored

    print(json.dumps(stored.json_schema(), indent=2))
