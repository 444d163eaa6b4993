"""`ebrig cache`."""

import re
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from pydantic import ByteSize, TypeAdapter

from ebrig.cache import compiler, plans
from ebrig.cache.builds import BuildCache
from ebrig.cache.entry import Entry
from ebrig.core.errors import UsageError
from ebrig.core.files.publishing import open_to_group, sharing
from ebrig.core.host import groups
from ebrig.core.process import Watchdog
from ebrig.core.progress import Progress, Questions
from ebrig.core.report import Finding, Report
from ebrig.core.request import EngineOptions, seconds_in
from ebrig.core.run_directory import RunDirectory
from ebrig.core.settings import cache_directory
from ebrig.core.text import counted
from ebrig.engines import leftovers


def listing(options: EngineOptions) -> list[dict[str, Any]]:
    leftovers.clear(options)
    return [_describe(entry) for entry in _latest_first(BuildCache(cache_directory(options)))]


def verify(options: EngineOptions, progress: Progress) -> dict[str, Any]:
    leftovers.clear(options)
    cache = BuildCache(cache_directory(options))
    entries = cache.entries()
    result: dict[str, Any] = {"checked": len(entries), "damaged": []}
    progress.phase(f"Reading {counted(len(entries), 'entry', 'entries')}")
    with sharing(cache_directory(options)), cache.using((entry.key for entry in entries), Watchdog().check):
        for entry in (entry for entry in entries if entry.folder.exists()):
            with suppress(OSError):  # only its builder can mend an entry that is closed to the group
                open_to_group(entry.folder, cache_directory(options), kept=groups.id_of(entry.group))
            try:
                if faults := entry.check():
                    result["damaged"].append(_describe(entry) | {"faults": faults})
            except PermissionError:
                result["checked"] -= 1
                result.setdefault("not_permitted", []).append(_describe(entry))
    return result


def prune(
    options: EngineOptions,
    older_than: str | None,
    max_size: str | None,
    everything: bool,
    questions: Questions,
) -> dict[str, list[dict[str, Any]]]:
    """Those unused for longest go first. Damaged entries always go."""
    if older_than is None and max_size is None and not everything:
        raise UsageError(
            "No limit was given, so nothing was pruned.", "Give --older-than 30d, --max-size 50G, or --all."
        )
    age = 0.0 if everything else _seconds(older_than)
    room = None if max_size is None else _bytes(max_size)
    leftovers.clear(options)
    folder, now = cache_directory(options), datetime.now(UTC)
    cache = BuildCache(folder)
    entries = _latest_first(cache)[::-1]
    result: dict[str, list[dict[str, Any]]] = {"removed": [], "in_use": []}
    if everything and entries and not questions.confirm(f"Remove every entry ({len(entries)} in all)?"):
        return result
    size = sum(entry.record.bytes for entry in entries if entry.record)
    with sharing(folder):
        for entry in entries:
            described = _describe(entry)
            is_old = age is not None and (now - entry.last_used()).total_seconds() >= age
            if not (is_old or described["damaged"] or (room is not None and size > room)):
                continue
            if not entry.can_be_removed():
                result.setdefault("not_permitted", []).append(described)
                continue
            removed = cache.remove_unless_in_use(entry, Watchdog().check)
            result["removed" if removed else "in_use"].append(described)
            size -= described["bytes"] * removed
        if age is not None:
            plans.prune(folder, age)
            compiler.prune(folder, age)
            for key in cache.pending.keys_older_than(age):
                if claim := cache.claim(key):
                    with claim:
                        cache.pending.drop(key)
    return result


def pruned_from(report: Report, run: Path, options: EngineOptions) -> Finding | None:
    """Of the run's dependencies, those that its cache no longer has."""
    leftovers.clear(options)
    if not report.run or not (directory := RunDirectory.of(run)).has_plan():
        return None
    cache = BuildCache(options.cache_dir or cache_directory(directory.read_request().options))
    gone = [b.easyconfig for b in report.builds if b.cache_key and not cache.entry(b.cache_key).tree.is_dir()]
    message = (
        f"This run's dependencies were pruned from the cache, or are on another host: {', '.join(gone)}."
    )
    advice = f"To build them again, run: {report.run.command}"
    return Finding(kind="pruned", message=message, advice=advice) if gone else None


def _latest_first(cache: BuildCache) -> list[Entry]:
    return sorted(cache.entries(), key=Entry.last_used, reverse=True)


def _describe(entry: Entry) -> dict[str, Any]:
    record = entry.record
    return {
        "key": entry.key,
        "easyconfig": record.build.easyconfig if record else None,
        "system": record.system if record else None,
        "bytes": record.bytes if record else 0,
        "created": record.created.isoformat(timespec="seconds") if record else None,
        "last_used": entry.last_used().isoformat(timespec="seconds"),
        "damaged": entry.is_marked_damaged,
        "path": str(entry.folder),
    }


def _seconds(text: str | None) -> float | None:
    try:
        return None if text is None else 0.0 if re.fullmatch(r"0+[dhms]?", text) else seconds_in(text)
    except ValueError as error:
        raise UsageError(f"--older-than: {error}") from None


def _bytes(text: str) -> int:
    try:
        return TypeAdapter(ByteSize).validate_python(text)
    except ValueError:
        raise UsageError(f"--max-size: '{text}' is not a size.", "Write it as 500M, 50G or 1.5TiB.") from None
