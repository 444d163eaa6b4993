"""`ebrig report`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ebrig.cli import options
from ebrig.model.choices import REPORT_FORMATS

app = typer.Typer(help="Show reports.", no_args_is_help=True, rich_markup_mode=None)


@app.command()
def show(
    run: Annotated[Path, typer.Argument(metavar="RUN", help="A run directory, a report.json, or -.")],
    view: Annotated[str, options.format_option(REPORT_FORMATS)] = "markdown",
    as_json: options.Json = False,
) -> None:
    """Print the report of a run."""
    from ebrig.reports import VIEWS, stored

    print(VIEWS["json" if as_json else view](stored.load(run)), end="")


@app.command()
def schema() -> None:
    """Print the JSON Schema of report.json."""
    from ebrig.reports import stored

    print(json.dumps(stored.json_schema(), indent=2))
