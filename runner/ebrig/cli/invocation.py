"""What a command is given: the shared options, and the means to show progress, ask, and print its result."""

import json
import sys
from collections.abc import Callable
from contextlib import AbstractContextManager, redirect_stdout
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NoReturn

import typer
from typer.core import TyperCommand

if TYPE_CHECKING:
    from ebrig.core.progress import Progress, Questions
    from ebrig.core.report import Report
    from ebrig.core.request import Options

EB_ARGS = "ebrig.eb_args"
_OF_THIS_COMMAND = "Options of this command"
HEADINGS = {
    "The most used options": "os arch easybuild from_pr robot_path sources gpus jobs out as_json",
    _OF_THIS_COMMAND: "",
    "What to build": "easystack easystack_entry from_commit include_easyblocks_from_pr "
    "include_easyblocks_from_commit prefix optarch compile_for python baseline check",
    "The image and the engine": "engine base_image bootstrap image recipe mirror packages apptainer_format",
    "What a build can reach": "network offline proxy ca_certificate env requested_env not_secret mount",
    "Existing installations": "stack stack_module_path stack_naming_scheme stack_module_syntax stack_hidden",
    "Where and how long it runs": "executor slurm_env timeout work_dir",
    "The cache": "cache_dir no_cache reuse keep_deps ccache",
    "Remote caches": "remote_cache trust push sign_key push_licensed own_image",
    "GitHub": "github_user github_url github_api_url github_account git_mirror",
    "Output": "verbose yes help",
}


class PassingCommand(TyperCommand):
    """Sets aside what follows `--`, which the parser would take for more easyconfigs."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        ctx.meta[EB_ARGS] = args[end + 1 :]
        return super().parse_args(ctx, args[:end])

    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        return [*super().collect_usage_pieces(ctx), "[-- EB_ARGS]"]

    def format_options(self, ctx: Any, formatter: Any) -> None:
        sections: dict[str, list[tuple[str, str]]] = {"Arguments": [], **{each: [] for each in HEADINGS}}
        places = {name: heading for heading, names in HEADINGS.items() for name in names.split()}
        for parameter in self.get_params(ctx):
            if record := parameter.get_help_record(ctx):
                usual = "Arguments" if parameter.param_type_name == "argument" else _OF_THIS_COMMAND
                sections[places.get(str(parameter.name), usual)].append(record)
        for heading, records in ((heading, records) for heading, records in sections.items() if records):
            with formatter.section(heading):
                formatter.write_dl(records)


@dataclass(frozen=True)
class Invocation:
    flags: dict[str, Any]  # the settings that were given on the command line
    eb_args: tuple[str, ...]
    as_json: bool = False
    verbose: bool = False
    yes: bool = False

    def options(self) -> "Options":
        from ebrig.core.settings import load_options

        return load_options(self.flags)

    def options_with_system(self) -> "Options":
        from ebrig.images.selection import options_with_system

        return options_with_system(self.flags)

    def progress(self, live: bool = True) -> AbstractContextManager["Progress"]:
        from ebrig.cli.console.progress import showing_progress

        return showing_progress(self.verbose, live)

    def questions(self) -> "Questions":
        from ebrig.cli.console.questions import Terminal

        return Terminal(self.yes)

    def for_people(self) -> AbstractContextManager[object]:
        """With JSON on standard output, what is printed within this goes to standard error."""
        return redirect_stdout(sys.stderr if self.as_json else sys.stdout)

    def finish(
        self, result: Any, show: Callable[[Any], None], exit_code: int = 0, always: bool = False
    ) -> NoReturn:
        """Print the result as JSON, or else show it. With `always`, it is shown beside the JSON too."""
        from pydantic_core import to_jsonable_python

        if always or not self.as_json:
            with self.for_people():
                show(result)
        if self.as_json:
            text = json.dumps(result, indent=2, ensure_ascii=False, default=to_jsonable_python)
            print(text.encode(errors="backslashreplace").decode())  # a file's name may be any bytes
        raise typer.Exit(exit_code)

    def finish_run(self, report: "Report") -> NoReturn:
        from ebrig.cli.console.results import show_report

        self.finish(report, show_report, report.exit_code, always=True)
