"""`ebrig site`."""

from pathlib import Path
from typing import Annotated

import typer

from ebrig.cli.options import argument

app = typer.Typer(help="Examine and change an installed tree.", no_args_is_help=True, rich_markup_mode=None)
Prefix = Annotated[Path, argument("PREFIX", "The folder that holds software/ and modules/.")]
