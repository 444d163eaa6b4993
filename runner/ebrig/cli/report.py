"""`ebrig report`."""

import json
from pathlib import Path
from typing import Annotated

import typer

from ebrig.cli import options
from ebrig.model.choices import REPORT_FORMATS

app = typer.Typer(
    help="Show ebrig's reports, and read EasyBuild's.", no_args_is_help=True, rich_markup_mode=None
)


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
def parse(
    file: Annotated[
        Path, typer.Argument(metavar="FILE", help="A comment, a full report or a whole thread, or -.")
    ],
    as_json: options.Json = False,
) -> None:
    """Print the EasyBuild test reports in a text, as a JSON list of ebrig's."""
    from ebrig.config.files import read_text
    from ebrig.reports import parsing

    reports = parsing.parse(read_text("file", file), "Standard input" if str(file) == "-" else str(file))
    print(json.dumps([report.model_dump(mode="json") for report in reports], indent=2, ensure_ascii=False))


@app.command()
def schema() -> None:
    """Print the JSON Schema of report.json."""
    from ebrig.reports import stored

    print(json.dumps(stored.json_schema(), indent=2))
