"""A report's files in a run directory."""

import shlex
from pathlib import Path
from typing import Any

from ebrig.core import migrations
from ebrig.core.errors import HostError, UsageError
from ebrig.core.files.publishing import write_atomically
from ebrig.core.files.reading import missing, read_text
from ebrig.core.model import load_stored, parse_json
from ebrig.core.report import Report
from ebrig.core.run_directory import JOBS, REPORT, RunDirectory
from ebrig.reports import VIEWS

# report.json comes last: once it exists, the run is over and the others are there.
_FILES = {"markdown": "report.md", "comment": "comment.md", "junit": "junit.xml", "json": REPORT}
_REMEDY = f"Give a run directory of ebrig, or its {REPORT}."


def save(report: Report, folder: Path) -> None:
    for view, name in _FILES.items():
        write_atomically(folder / name, VIEWS[view](report))


def conclude(report: Report, directory: RunDirectory) -> None:
    """Save a run's report. If there is no room for it and nothing was built, nothing is left either."""
    try:
        directory.tidy()
        try:
            save(report, directory.path)
        except OSError:
            directory.drop_work()  # on a full disk, the report matters more
            save(report, directory.path)
    except OSError as error:
        remedy = "Free some space, or choose another --out."
        if any(build.status == "built" and build.tree for build in report.builds):
            remedy = "Free some space. Then ebrig report show writes the report."
        else:
            directory.release()
        message = f"Could not write the report into {directory.path}: {error.strerror}."
        raise HostError(message, remedy, [finding.message for finding in report.findings[:1]]) from None


def load(run: Path) -> Report:
    """From a run directory, a report.json, or `-` for standard input."""
    if str(run) != "-" and not run.exists():
        raise missing("run", run.absolute())
    path = run / REPORT if run.is_dir() else run
    if run.is_dir() and not path.exists():
        if (run / JOBS).is_dir():
            remedy = (
                f"To wait for them and write it, run: ebrig build --collect --out {shlex.quote(str(run))}"
            )
            raise UsageError(f"{run} holds no {REPORT}, because its jobs were not collected.", remedy)
        if migrations.was_detached_by_an_earlier_release(run):
            raise UsageError(
                f"An earlier release of ebrig submitted the jobs of {run}.", migrations.FOR_DETACHED_RUNS
            )
        raise UsageError(
            f"{run} holds no {REPORT}.", "Its run has not ended." if (run / "logs").is_dir() else _REMEDY
        )
    origin = "Standard input" if str(run) == "-" else str(path)
    return _report(parse_json(read_text("report", path), origin, _REMEDY), origin)


def json_schema() -> dict[str, Any]:
    schema = Report.model_json_schema()
    # All of these are in every report, though a reader in Python may leave them out.
    optional = ("reductions", "changes", "baselines", "image", "run", "posted")
    schema["required"] = [name for name in schema["properties"] if name not in optional]
    return {"$schema": "https://json-schema.org/draft/2020-12/schema", **schema}


def decode_all(text: str, origin: str) -> list[Report]:
    """From one report, or from the list that `report parse` prints."""
    document = parse_json(text, origin, _REMEDY)
    return [_report(each, origin) for each in (document if isinstance(document, list) else [document])]


def _report(document: Any, origin: str) -> Report:
    return load_stored(Report, document, origin, _REMEDY, "schema_version")
