"""Every way in which ebrig itself gives up, each with its exit code."""

import difflib
import errno
import os
import signal
import traceback
from collections.abc import Iterable, Sequence


class EbrigError(Exception):
    """A complaint, and apart from it what the user can do about it."""

    exit_code = 3
    kind = "host"  # of the finding that it becomes in a report

    def __init__(self, message: str, remedy: str = "", evidence: Sequence[str] = ()) -> None:
        super().__init__(f"{message} {remedy}".strip())
        self.message = message
        self.remedy = remedy
        self.evidence = list(evidence)


class UsageError(EbrigError):
    """Bad usage or unreadable input; nothing was started."""

    exit_code = 2


class HostError(EbrigError):
    """This host could not do it. Never the easyconfig's fault."""

    def __init__(self, message: str, remedy: str = "", evidence: Sequence[str] = (), kind: str = "") -> None:
        super().__init__(message, remedy, evidence)
        self.kind = kind or self.kind


class EngineError(HostError):
    kind = "engine"


class ImageError(HostError):
    kind = "image"


class GitError(HostError):
    """A repository could not be fetched or read."""


class TimedOut(EbrigError):
    exit_code = 1
    kind = "timeout"

    def __init__(self, seconds: float) -> None:
        super().__init__(f"The run reached its time limit of {seconds:g} s.", "Give a longer --timeout.")


class Interrupted(EbrigError):
    kind = "interrupted"

    def __init__(self, signal_number: int) -> None:
        super().__init__(f"Interrupted by {signal.Signals(signal_number).name}.")
        self.signal_number = signal_number
        self.exit_code = 128 + signal_number


def closest(name: str, valid: Iterable[str], cutoff: float = 0.5) -> str | None:
    by_lower_case = {candidate.lower(): candidate for candidate in valid}
    matches = difflib.get_close_matches(name.lower(), by_lower_case, n=1, cutoff=cutoff)
    return by_lower_case[matches[0]] if matches else None


def suggestion(name: str, valid: Iterable[str], cutoff: float = 0.5) -> str:
    match = closest(name, valid, cutoff)
    return f"Did you mean '{match}'?" if match else ""


def unknown(what: str, name: str, valid: Iterable[str], where: str = "") -> UsageError:
    """The error for a name that is not one of a short list."""
    names = list(valid)
    place = f" in {where}" if where else ""
    remedy = suggestion(name, names) or f"Choose from: {', '.join(names)}."
    return UsageError(f"Unknown {what} '{name}'{place}.", remedy)


def as_host_error(error: Exception) -> HostError:
    """For what nothing foresaw: it is never the easyconfig's fault."""
    if isinstance(error, OSError):
        # Copying a tree keeps only the text of its errors.
        full = any(os.strerror(number) in str(error) for number in (errno.ENOSPC, errno.EDQUOT))
        remedy = "Check that --out and --cache-dir are writable and have room."
        return HostError(
            f"ebrig could not read or write a file: {error!s:.500}.",
            remedy,
            kind="disk-full" if full else "host",
        )
    lines = "".join(traceback.format_exception(error)).splitlines()
    return HostError(
        f"ebrig itself failed: {error!r}.", "Please report this as a bug.", lines[-12:], kind="bug"
    )
