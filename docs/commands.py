"""Write docs/commands.md from the command line's own definitions. Run it where ebrig is installed."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from typer.main import get_command

from ebrig.cli import app, options

INTRODUCTION = """\
# Commands

`python docs/commands.py` writes this page. Besides the options listed, a command takes the
[settings](settings.md) that bear on it; `ebrig COMMAND --help` names them.

| Option | Meaning wherever it appears |
|---|---|
| `--json` | Print the result as JSON, alone on standard output. Progress goes to standard error. |
| `--verbose`, `-v` | Show the logs as they are written. |
| `--yes`, `-y` | Answer yes to any question. Without it or a terminal, a question is exit 2. |
"""
COMMON = (*options.OUTPUT, *(name for name in options.OF_A_BUILD if name not in options.OF_EASYBUILD))


def sections(command: Any, name: str) -> Iterator[str]:
    if hasattr(command, "commands"):
        for word, member in command.commands.items():
            yield from () if member.hidden else sections(member, f"{name} {word}")
        return
    own = [each for each in command.params if each.name not in COMMON or each.param_type_name == "argument"]
    own = [each for each in own if not each.hidden]
    arguments = [each for each in own if each.param_type_name == "argument"]
    usage = [each.metavar if each.required else f"[{each.metavar}]" for each in arguments]
    yield f"## `{' '.join([name, *usage])}`\n\n{' '.join(command.help.split())}\n"
    if name.split()[1] != "build":
        own = [each for each in own if each.name not in options.OF_EASYBUILD]
    if own:
        yield "".join(f"- `{spelling(each)}`{f': {each.help}' if each.help else ''}\n" for each in own)


def spelling(parameter: Any) -> str:
    flags = ", ".join(parameter.opts) if parameter.param_type_name == "option" else ""
    return f"{flags} {parameter.metavar or ''}".strip()


page = "\n".join([INTRODUCTION, *sections(get_command(app), "ebrig")])
Path(sys.argv[1] if sys.argv[1:] else Path(__file__).with_suffix(".md")).write_text(page)
