"""What surrounds each change to a tree: the lock, a change that was killed, and `after_install`."""

import os
import shlex
import subprocess
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path

from ebrig.bundle.install.journal import Change, is_interrupted, journals_in, tidy
from ebrig.bundle.install.transaction import Transaction
from ebrig.bundle.manifest import OWN_NAMES
from ebrig.bundle.unpacking import readable_by_all
from ebrig.core.errors import HostError, UsageError
from ebrig.core.files.locks import lock_file
from ebrig.core.files.publishing import locked
from ebrig.core.process import Watchdog
from ebrig.core.report import Finding
from ebrig.core.settings import load_options
from ebrig.core.text import at_most, printable


@dataclass
class LockedTree:
    prefix: Path
    watchdog: Watchdog
    finished: Change | None = None  # it had been killed
    abandoned: Change | None = None  # it had been killed while it wrote its drafts
    has_changed: bool = False
    keeps_last: bool = True
    findings: list[Finding] = field(default_factory=list)

    @contextmanager
    def carrying_out(self, transaction: Transaction) -> Iterator[None]:
        """The block writes the drafts."""
        with self.watchdog.catching_signals(), transaction.drafting(self.watchdog.check):
            yield
        self.has_changed = True

    def settle(self) -> None:
        journals = journals_in(self.prefix)
        if [each.state for each in journals] == ["kept", "spent"]:
            with suppress(UsageError):
                self.abandoned = journals[-1].read()
        for journal in journals:
            if journal.state == "moving":
                journal.finish()
            if journal.state == "made":
                self.finished, self.has_changed = journal.read(), True
                message = f"The interrupted {self.finished.kind} of {', '.join(self.finished.modules)}"
                self.findings.append(Finding(kind="finished", message=printable(f"{message} is now done.")))
        if tidy(self.prefix):
            self.abandoned = None  # or it would stand in the way for good


@contextmanager
def changing(prefix: Path, after_install: Sequence[str], watchdog: Watchdog) -> Iterator[LockedTree]:
    tree = LockedTree(prefix, watchdog)
    try:
        with readable_by_all(), _alone_in(prefix, watchdog.check):
            try:
                tree.settle()
                yield tree
            finally:
                if errors := tidy(prefix, tree.keeps_last):
                    tree.findings.append(_on_what_is_not_freed(errors))
    except OSError as error:
        remedy = (
            "Check that it has room and that this user may write there. To free what is kept of the last "
            f"change, run: ebrig site rollback {shlex.quote(str(prefix))} --forget"
        )
        raise HostError(f"Could not change {prefix}: {error.strerror}.", remedy, [str(error)]) from None
    finally:
        # Last of all, since a tree that it publishes is read-only afterwards, and should not hold the lock.
        if tree.has_changed and after_install:
            tree.findings += _run(after_install, prefix)


def finish_interrupted(prefix: Path) -> list[Finding]:
    """For a command that only reads the tree. Whoever may not write there reads it as it is."""
    if not is_interrupted(prefix):
        return []
    if not os.access(prefix, os.W_OK):
        return [
            Finding(kind="interrupted", message=f"A change to {prefix} is under way, or was interrupted.")
        ]
    with changing(prefix.absolute(), load_options({}).after_install, Watchdog()) as tree:
        pass
    return tree.findings


@contextmanager
def _alone_in(prefix: Path, tick: Callable[[], None]) -> Iterator[None]:
    """The lock goes afterwards, and so do the folders that were made for an installation that failed."""
    made = [folder for folder in [prefix, *prefix.parents] if not os.path.lexists(folder)]
    try:
        with locked(name := prefix / OWN_NAMES.removeprefix("."), tick):
            try:
                yield
            finally:
                lock_file(name).unlink(missing_ok=True)
    finally:
        with suppress(OSError):
            for folder in made:
                folder.rmdir()  # raises at the first that holds something


def _on_what_is_not_freed(errors: list[OSError]) -> Finding:
    return Finding(
        kind="not-freed",
        message="Some hidden files of an earlier change could not be removed.",
        evidence=at_most(10, [printable(str(error)) for error in errors]),
        advice="The next change tries again. They may belong to another user.",
    )


def _run(command: Sequence[str], prefix: Path) -> Iterator[Finding]:
    """Its output goes to standard error, as progress does."""
    variables = {**os.environ, "EBRIG_TREE": str(prefix)}
    try:
        code = subprocess.run(command, env=variables, stdin=subprocess.DEVNULL, stdout=2).returncode
        fault = f"ended with code {code}" if code else ""
    except OSError as error:
        fault = f"could not be started: {error.strerror}"
    if fault:
        yield Finding(
            kind="after-install",
            message=f"The tree has changed, but after_install {fault}.",
            advice=f"Mend it, and then run: {shlex.join([f'EBRIG_TREE={prefix}', *command])}",
        )
