"""Small conversions of text, and making text from logs safe to show."""

import re
from collections.abc import Sequence
from datetime import UTC, datetime

from ebrig.core.errors import UsageError

_ESCAPE_SEQUENCES = re.compile(r"\x1b(?:\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b\n]*(?:\x07|\x1b\\)?|[()].)")
_UNPRINTABLE = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


def printable(text: str) -> str:
    """Drop what would steer a terminal or void an XML file; keep tabs and newlines."""
    return _UNPRINTABLE.sub("", _ESCAPE_SEQUENCES.sub("", text))


def at_most(count: int, lines: Sequence[str]) -> list[str]:
    """With a last line that counts those left out."""
    return [*lines[:count], f"and {len(lines) - count} more"] if len(lines) > count else list(lines)


def counted(number: int, singular: str, plural: str | None = None) -> str:
    return f"{number} {singular if number == 1 else plural or f'{singular}s'}"


def duration(seconds: float) -> str:
    minutes, second = divmod(round(seconds), 60)
    hour, minute = divmod(minutes, 60)
    if hour:
        return f"{hour}h {minute:02}m"
    return f"{minute}m {second:02}s" if minute else f"{second}s"


def plain_name(name: str) -> str:
    """A file name that needs no quoting; EasyBuild puts paths into shell commands as they are."""
    return re.sub(r"[^\w.+-]|^[.-]", "_", name, flags=re.ASCII)[-200:] or "_"


def version_numbers(version: str) -> tuple[int, ...]:
    """For comparing: 10.0 comes after 9.0."""
    return tuple(map(int, re.findall(r"\d+", version)))


def moment(text: str) -> datetime:
    """In UTC unless it says otherwise. A day alone stands for its end."""
    whole = f"{text}T23:59:59" if re.fullmatch(r"\d{4}-\d\d-\d\d", text) else text
    try:
        parsed = datetime.fromisoformat(whole)
    except ValueError:
        raise UsageError(f"'{text}' is not a date.", "Write it as 2024-03-15 or 2024-03-15T14:30.") from None
    return parsed if parsed.tzinfo else parsed.replace(tzinfo=UTC)


def timestamp(when: datetime) -> str:
    return f"{when.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
