"""`ebrig site rollback`: the renames of the last change, backwards, as a transaction of their own."""

import itertools
import os
import posixpath
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from ebrig.bundle.install.changing import LockedTree, changing
from ebrig.bundle.install.journal import Change, Move, journals_in, place_in
from ebrig.bundle.install.keeping import Aside, is_cached_bytecode
from ebrig.bundle.install.transaction import Transaction
from ebrig.bundle.manifest import as_name
from ebrig.bundle.modulefiles import LUA, is_shared, text_at
from ebrig.core.errors import UsageError
from ebrig.core.files.reading import missing
from ebrig.core.files.trees import is_real_folder, walk
from ebrig.core.process import Watchdog
from ebrig.core.progress import Questions
from ebrig.core.report import Finding
from ebrig.core.request import Options
from ebrig.core.text import at_most
from ebrig.site.tree import SiteTree, aliases_in, tree_with_modules


@dataclass
class RolledBack:
    status: Literal["rolled-back", "forgotten", "unchanged"]
    modules: list[str]  # that the change was asked for
    findings: list[Finding] = field(default_factory=list)


def roll_back(prefix: Path, forgets: bool, options: Options, questions: Questions) -> RolledBack:
    if not prefix.is_dir():
        raise missing("folder", prefix)
    with changing(prefix, options.after_install, Watchdog()) as locked:
        if locked.finished and locked.finished.kind == "rollback":
            result = RolledBack("rolled-back", locked.finished.modules)
        elif locked.abandoned and locked.abandoned.kind != "rollback" and not forgets:
            # Whoever saw it being killed means that change, and not the good one before it.
            message = f"The last {locked.abandoned.kind} was interrupted before it had changed anything."
            advice = "To take back the change before it, run this again."
            result = RolledBack(
                "unchanged", [], [Finding(kind="interrupted", message=message, advice=advice)]
            )
        elif not (kept := [each for each in journals_in(prefix) if each.state == "kept"]):
            if not forgets:
                remedy = "Only the last install or removal is kept, and it can be taken back once."
                raise UsageError(f"{prefix} has no change to take back.", remedy)
            result = RolledBack("unchanged", [])
        else:
            change = kept[-1].read()
            result = RolledBack("unchanged", change.modules)
            what = f"the {change.kind} of {', '.join(change.modules)} in {prefix}, made at {change.at}"
            if forgets:
                if questions.confirm(f"Free what is kept of {what}? It can then not be taken back."):
                    result.status, locked.keeps_last = "forgotten", False
            else:
                moves = list(_backwards(prefix, change))
                # A removal may have taken the folder of modules along with the last of them.
                read = tree_with_modules if change.kind == "install" else SiteTree
                _check_dependants(read(prefix, options.stack_module_path), moves, options.stack_module_path)
                if questions.confirm(f"Take back {what}?"):
                    result.status, result.findings = "rolled-back", _carry_out(locked, change, moves)
    result.findings += locked.findings
    return result


def _backwards(prefix: Path, change: Change) -> Iterator[Move]:
    """Plain eb or a person may have changed the tree since."""
    vacated: set[str] = set()
    hidden: dict[str, str] = {}  # the folders that the change took out, each with its name now
    made_again: set[str] = set()
    folders = {posixpath.dirname(each.path) for each in change.moves}
    for move in (each.reversed() for each in reversed(change.moves)):
        place, (folder, name) = place_in(prefix, move.path), posixpath.split(move.spare)
        spare = posixpath.join(hidden.get(folder, folder), name)
        if not move.is_inward:
            if os.path.lexists(place):
                vacated.add(move.path)
                yield move
            continue
        if not os.path.lexists(place_in(prefix, spare)):
            remedy = "Nothing was changed. Install the earlier bundle again, with --force."
            raise UsageError(f"What was kept of {place} is gone.", remedy, [spare])
        if move.path in folders:
            hidden[move.path] = move.spare
            if is_real_folder(place):  # for another version
                made_again.add(move.path)
                continue
        if os.path.lexists(place) and move.path not in vacated:
            raise UsageError(f"{place} has been made since, and is in the way.", "Move it away first.")
        yield move.replace(spare=spare) if folder in made_again else move


def _check_dependants(tree: SiteTree, moves: list[Move], module_paths: Sequence[str]) -> None:
    returning, leaving = (
        {place_in(tree.prefix, each.path) for each in moves if each.is_inward == inward}
        for inward in (True, False)
    )
    # The module file that returns may be in the other language.
    returning |= {path.with_name(path.name.removesuffix(LUA)) for path in returning}
    touched = {each for each in tree.modules.values() if leaving.issuperset(each.files)}
    gone = {m for m in touched if m.files[0].with_name(posixpath.basename(m.name)) not in returning}
    others, lost = [each for each in tree.modules.values() if each not in touched], leaving - returning
    needs = [f"{m.name} needs {each.name}" for m in others for each in m.dependencies if each in gone]
    needs += [
        f"{each.name} needs {each.installation or each.facts.root}" for each in others if each.lies_in & lost
    ]
    users = tree.loading(_lost_aliases(tree.prefix, moves, module_paths))
    needs += [f"{each.name} needs {alias}" for each, alias in users.items() if each not in touched]
    if needs:
        remedy = "Nothing was changed. Remove what you no longer want with ebrig site remove."
        raise UsageError("Other modules need what this would take away.", remedy, at_most(20, needs))


def _lost_aliases(prefix: Path, moves: list[Move], module_paths: Sequence[str]) -> set[str]:
    """One that goes back to an earlier module is not lost."""
    leaving, returning = set[str](), set[str]()
    for move, top in itertools.product(moves, module_paths):
        if (name := move.path.removeprefix(f"{top}/")) != move.path and is_shared(name):
            file = place_in(prefix, move.spare if move.is_inward else move.path)
            (returning if move.is_inward else leaving).update(aliases_in(name, text_at(file)))
    return leaving - returning


def _carry_out(locked: LockedTree, change: Change, moves: list[Move]) -> list[Finding]:
    transaction = Transaction(locked.prefix, "rollback", change.modules)
    paths = _added_or_edited_since(locked.prefix, moves)
    asides = [Aside(transaction, "rollback", paths)] if paths else []
    transaction.change.moves += moves
    with locked.carrying_out(transaction):
        for aside in asides:
            aside.write_draft()
    return [aside.finding for aside in asides]


def _added_or_edited_since(prefix: Path, moves: list[Move]) -> list[str]:
    """All that the change wrote has its time, and what it carried over is also in what returns."""
    foreign = {
        path: (status.st_dev, status.st_ino)
        for move in moves
        if not move.is_inward
        for path in _files_at(place_in(prefix, move.path))
        if (status := path.lstat()).st_mtime != move.time and not is_cached_bytecode(path)
    }
    returning = (place_in(prefix, each.spare) for each in moves if each.is_inward and foreign)
    safe = {(status.st_dev, status.st_ino) for top in returning for status in map(Path.lstat, _files_at(top))}
    return [as_name(os.fsencode(p.relative_to(prefix))) for p, file in foreign.items() if file not in safe]


def _files_at(top: Path) -> Iterable[Path]:
    return walk(top) if is_real_folder(top) else [top] * os.path.lexists(top)
