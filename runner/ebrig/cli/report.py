"""`ebrig report`."""

import json
import sys
from dataclasses import replace
from pathlib import Path
from typing import Annotated

import typer

from ebrig.cli import options
from ebrig.cli.invocation import Invocation
from ebrig.cli.options import argument, switch, taking
from ebrig.core.choices import REPORT_FORMATS

app = typer.Typer(help="Show, post and parse test reports.", no_args_is_help=True, rich_markup_mode=None)
_Run = Annotated[Path, argument("RUN", "A run directory, a report.json, or - for standard input.")]
_FOLLOW = "Also fetch the full reports and logs that it links to. This is the default for an address."


@app.command()
@taking("cache_dir", "as_json")
def show(
    call: Invocation, run: _Run, view: Annotated[str, options.format_option(REPORT_FORMATS)] = "markdown"
) -> None:
    """Print the report of a run."""
    from ebrig.builds.journal import load_report
    from ebrig.cache.commands import pruned_from
    from ebrig.matrix import views
    from ebrig.reports import VIEWS
    from ebrig.site import sbom

    report = load_report(run)
    others = {"html": views.of_run, "cyclonedx": lambda _: sbom.of_run(report, run)}
    print((VIEWS | others)["json" if call.as_json else view](report), end="")
    with call.progress(live=False) as progress:
        if pruned := pruned_from(report, run, call.options()):
            progress.warning(pruned)


@app.command()
@taking(*options.OF_GITHUB, "as_json")
def parse(
    call: Invocation,
    source: Annotated[str, argument("FILE", "A file, -, or an address on GitHub that holds test reports.")],
    follow: Annotated[bool | None, typer.Option(help=_FOLLOW)] = None,
) -> None:
    """Convert EasyBuild's test reports to a JSON list of ebrig reports."""
    from ebrig.reproduce.comparing import read_reports

    with call.progress(live=False) as progress:
        replace(call, as_json=True).finish(read_reports(source, call.options(), progress, follow), print)


@app.command()
@taking("github_url", "github_api_url", "github_account", "git_mirror", "proxy", "as_json", "yes")
def post(
    call: Invocation,
    run: Annotated[Path, argument("RUN", "A run directory, a matrix's directory, a report.json, or -.")],
    pr: Annotated[int | None, typer.Option(metavar="N", min=1, help="The default is the run's own.")] = None,
    dry_run: Annotated[bool, switch("--dry-run", "Print the comment, and post nothing.")] = False,
) -> None:
    """Post a run or a matrix as one comment on a pull request, with each full report in a gist.

    The token is read from GITHUB_TOKEN.
    """
    from ebrig.matrix import posting

    result = posting.post(posting.subject_in(run), pr, call.options(), dry_run)
    if result["comments"] and not result["is_new"]:
        print("It was posted before.", file=sys.stderr)
    call.finish(result, lambda _: print("\n".join(result["comments"]) or result["text"]))


@app.command()
def schema() -> None:
    """Print the JSON Schema of report.json."""
    from ebrig.reports import stored

    print(json.dumps(stored.json_schema(), indent=2))
