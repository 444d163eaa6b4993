"""`ebrig reproduce`, `ebrig diagnose` and `ebrig compare`."""

from contextlib import nullcontext
from pathlib import Path
from typing import Annotated

from ebrig.cli import options
from ebrig.cli.invocation import Invocation
from ebrig.cli.options import argument, option, switch, taking

_REPORT = "A report, -, a run directory, a bundle, a lock, or the address of a comment, pull request or gist."


@taking(*options.OF_A_BUILD, *options.OUTPUT)
def reproduce(
    call: Invocation,
    report: Annotated[str, argument("REPORT", _REPORT)],
    easyconfigs: options.Easyconfigs = None,
    dry_run: Annotated[bool, switch("--dry-run", "Show the chosen system, and build nothing.")] = False,
    pick: Annotated[int | None, option("N", "Use report number N of several, counted from 1.")] = None,
    at: Annotated[str | None, option("DATE", "The date of their build.")] = None,
    their_log: Annotated[Path | None, option("FILE", "The log of their failed build.")] = None,
) -> None:
    """Build on the system that is closest to someone's report, and compare the results.

    A run, a bundle or a lock is built exactly as it was, and the files are compared.
    Each option that you give replaces the value that ebrig chose from the report.
    """
    from ebrig.bundle.comparison import looks_like_bundle
    from ebrig.bundle.original import built_in
    from ebrig.cli.console.reproduction import show_choice, show_verdict
    from ebrig.core.settings import cache_directory
    from ebrig.core.text import moment
    from ebrig.reproduce.attempt import Overrides
    from ebrig.reproduce.reproducing import Reproducer

    overrides = Overrides(call.flags, easyconfigs or [], call.eb_args, moment(at) if at else None)
    is_a_bundle = "://" not in report and looks_like_bundle(report)
    with built_in(Path(report), cache_directory(call.options())) if is_a_bundle else nullcontext() as bundle:
        with call.progress(live=False) as progress:
            reproducer = Reproducer(report, overrides, pick, their_log, progress, call.questions(), bundle)
            if dry_run:
                call.finish(reproducer.summary(), show_choice, always=True)
            reproducer.settle()
        with call.for_people():
            show_choice(reproducer.summary())
        reproducer.confirm()
        with call.progress() as progress:
            result = reproducer.run(progress)
    call.finish(result, show_verdict, result.report.exit_code if result.report else 0, always=True)


@taking("as_json")
def diagnose(
    call: Invocation, log: Annotated[Path, argument("LOG", "A log, a run directory, or -.")]
) -> None:
    """Find the cause of a failure in a log, and show the evidence and advice. The log may be compressed."""
    from ebrig.cli.console.reproduction import show_diagnosis
    from ebrig.reproduce.comparing import diagnose_path

    call.finish(diagnose_path(log), show_diagnosis)


@taking(*options.OF_GITHUB, "as_json")
def compare(
    call: Invocation, sources: Annotated[list[str], argument("A B...", "Runs, reports or bundles.")]
) -> None:
    """Show what differs between runs or reports, or which files differ between bundles."""
    from ebrig.bundle import comparison
    from ebrig.cli.console import bundles, reproduction
    from ebrig.reproduce import comparing

    if any(map(comparison.looks_like_bundle, sources)):
        call.finish(comparison.compare(sources), bundles.show_differences)
    with call.progress(live=False) as progress:
        call.finish(comparing.compare(sources, call.options(), progress), reproduction.show_comparison)
