"""The arguments that are passed on to EasyBuild."""

from typing import Annotated, Any

import typer
from typer.core import TyperCommand

from ebrig.cli import options

_KEY = "ebrig.eb_args"

Easyconfigs = Annotated[
    list[str] | None,
    typer.Argument(
        metavar="EASYCONFIG...", help="Files, folders, easystack files, or names that EasyBuild ships."
    ),
]


class PassingCommand(TyperCommand):
    """Sets aside what follows `--`, which the parser would take for more easyconfigs."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[_KEY] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- EB_ARGS]"]


def take_eb_args(context: typer.Context, flags: options.Flags) -> tuple[str, ...]:
    """With those that stood before the --, which are taken out of the flags."""
    before = [
        (name.replace("_", "-"), value) for name in options.OF_EASYBUILD for value in flags.pop(name, ())
    ]
    return (*context.meta[_KEY], *(f"--{name}={value}" for name, value in before))
