"""What a run knows so far, from which a report can be made even if ebrig is killed."""

import platform
import signal
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime
from pathlib import Path

from pydantic import BaseModel, ValidationError

from ebrig.core.errors import Interrupted, UsageError
from ebrig.core.files.locks import lock_file, try_lock
from ebrig.core.files.publishing import locked
from ebrig.core.files.reading import read_bytes
from ebrig.core.files.trees import open_regular, reached_without_links, remove_tree
from ebrig.core.masking import Secrets
from ebrig.core.report import Build, Finding, Report
from ebrig.core.run_directory import REPORT, RunDirectory
from ebrig.core.text import plain_name
from ebrig.easybuild.events import AgentEvents
from ebrig.engines import leftovers
from ebrig.reports import stored

KILLED = Interrupted(signal.SIGKILL)  # what stopped a run whose report comes from here
_FILE = "unfinished.jsonl"
_CAUSE = Finding(
    kind="interrupted",
    message="ebrig was killed, or its host went down, before the run had ended.",
    advice="Run the same command again. The dependencies that were built are in the cache.",
)


class _Entry(BaseModel):
    """The whole report so far, or the verdict on one of its builds."""

    report: Report | None = None
    has_secrets: bool = False
    position: int = 0
    build: Build | None = None
    findings: list[Finding] = []


class Journal:
    def __init__(self, run: Path, secrets: Secrets) -> None:
        self._path = run / _FILE
        self._secrets = secrets

    @contextmanager
    def kept(self) -> Iterator[None]:
        """Its lock tells other processes, on any host, that the run is alive."""
        with ExitStack() as holding:
            with suppress(OSError):  # a full disk is for the run to report
                holding.enter_context(locked(self._path, lambda: None))
            yield
            _drop(self._path)

    def add_report(self, report: Report) -> None:
        self._add(_Entry(report=report, has_secrets=bool(self._secrets)))

    def add_build(self, position: int, build: Build, findings: list[Finding]) -> None:
        self._add(_Entry(position=position, build=build, findings=findings))

    def _add(self, entry: _Entry) -> None:
        with suppress(OSError), self._path.open("a", encoding="utf-8") as file:
            file.write(self._secrets.mask_model(entry).model_dump_json() + "\n")


def load_report(path: Path) -> Report:
    """From a run directory, a report.json, or `-`. The report of a run that was killed is made now."""
    return (path.is_dir() and not (path / REPORT).exists() and _recover(path)) or stored.load(path)


def _recover(run: Path) -> Report | None:
    """None if the run is alive, or left no journal."""
    entries = _entries_if_dead(run / _FILE)
    report = next((entry.report for entry in reversed(entries) if entry.report), None)
    if not report or not report.run:
        return None
    if report.status != "interrupted":  # it was killed while it built a baseline
        return report
    directory = RunDirectory(run)
    names = [plain_name(node.name) for node in directory.read_plan().nodes] if directory.has_plan() else []
    settled = {entry.position: entry.build for entry in entries if entry.build}
    report.builds = [settled.get(position, build) for position, build in enumerate(report.builds)]
    unsettled = [pair for n, pair in enumerate(zip(report.builds, names, strict=False)) if n not in settled]
    for build, name in unsettled:
        _add_events(build, run, name)
    warnings = [finding for finding in report.findings if finding.kind != _CAUSE.kind]
    report.findings = [_CAUSE, *(finding for entry in entries for finding in entry.findings), *warnings]
    report.succeeded = sum(build.status in ("built", "stopped") for build in report.builds)
    report.total = sum(build.status != "cached" for build in report.builds)
    last_sign = max(file.lstat().st_mtime for file in [run / _FILE, *run.glob("logs/*.log")])
    report.run.finished, report.run.signal = datetime.fromtimestamp(last_sign, UTC), None

    # A lock may not show on another host, so from there nothing is changed.
    if report.system.hostname == platform.node():
        with suppress(OSError):
            # Secrets are masked as a build ends, so one that was under way may still show them.
            for _, name in unsettled if any(entry.has_secrets for entry in entries) else []:
                for relative in (f"work/{name}", f"trees/{name}"):
                    if reached_without_links(run, relative):
                        remove_tree(run / relative)
            stored.save(report, run)
            _drop(run / _FILE)
        with suppress(OSError, UsageError):
            leftovers.clear(directory.read_request().options)
    return report


def _entries_if_dead(path: Path) -> list[_Entry]:
    entries = []
    with suppress(OSError, ValidationError):  # the last line may be cut short
        if path.is_file() and (lock := try_lock(path)):
            lock.close()
            for line in read_bytes("report", path).splitlines():
                entries.append(_Entry.model_validate_json(line))
    return entries


def _add_events(build: Build, run: Path, name: str) -> None:
    if not (events := open_regular(run / "events" / f"{name}.jsonl")):
        return
    with events:
        record = AgentEvents.of(events)
    build.status, build.steps, build.log = "interrupted", record.steps, f"logs/{name}.log"
    build.reason = "interrupted" + (f" during the {record.current_step} step" if record.current_step else "")


def _drop(path: Path) -> None:
    path.unlink(missing_ok=True)
    lock_file(path).unlink(missing_ok=True)
