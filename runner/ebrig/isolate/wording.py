"""Differences and conclusions in words."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from ebrig.core.report import Report
from ebrig.core.text import at_most
from ebrig.isolate import setups
from ebrig.isolate.differences import Difference
from ebrig.isolate.search import Mixture
from ebrig.reports import comparison

_MOST_NAMED = 4
_NUMBERS = ("no", "one", "two", "three", "four", "five", "six", "seven", "eight", "nine")
_TITLES = {
    "os": "the OS",
    "easybuild": "the EasyBuild release",
    "python": "the Python",
    "optarch": "the CPU target",
    "gpus": "the GPU",
}
_NOUNS = {
    "package": "package",
    "env": "variable",
    "option": "option",
    "file": "file",
    "easybuild": "easyblock pull request",
}
_BEHIND_AN_OS = {"glibc": "glibc", "gcc": "GCC", "python": "Python"}


def condition(difference: Difference, position: int) -> str:
    """As in "with CFLAGS=-O3"."""
    part, name, value = difference.part, difference.name, difference.shown(position)
    if part.aspect == "os":
        return f"on {value}"
    if part == setups.EASYBUILD:
        return f"with EasyBuild {value}"
    if part.aspect == "easybuild":
        return f"with {value}" if value else f"without pull request {part.role}"
    if part.aspect == "python":
        return f"with Python {value or 3}"
    if part.aspect == "optarch":
        return f"with the CPU target {value or 'native'}"
    if part.aspect == "gpus":
        return "with a GPU" if value else "without a GPU"
    if part.aspect == "package":
        return f"{'with' if value else 'without'} the package {name}"
    if part == setups.TARGET:
        return f"as {value}"
    if part.aspect == "file":
        side = "failing" if position else "passing"
        return f"with the {side} side's {name}" if value else f"without the other side's {name}"
    where = " in its dependencies" * (part.role == setups.OF_DEPENDENCIES)
    if value is None:
        return f"without {name}{where}"
    return (
        f"with {name}{where}" if part.aspect == "option" and value == "on" else f"with {name}={value}{where}"
    )


def mixture(differences: Sequence[Difference], positions: Mixture) -> str:
    """By the side to which it is closer."""
    pairs = list(zip(differences, positions, strict=True))
    from_passing = [condition(each, at) for each, at in pairs if at]
    from_failing = [condition(each, at) for each, at in pairs if at != len(each.values) - 1]
    side, changes = (
        ("passing", from_passing) if len(from_passing) <= len(from_failing) else ("failing", from_failing)
    )
    return f"the {side} side" + (f", but {listed(at_most(_MOST_NAMED, changes))}" if changes else "")


def isolated(
    subject: str,
    factors: Sequence[tuple[Difference, int, int]],
    others: Iterable[Difference],
    last_step: str | None,
) -> str:
    """Each factor comes with its last passing and its first failing value."""
    fails = listed([condition(each, first) for each, _, first in factors])
    passes = listed([condition(each, last) for each, last, _ in factors])
    named = {(each.part.aspect, each.name) for each, _, _ in factors if each.name}
    unnamed = (each for each in others if (each.part.aspect, each.name) not in named)
    harmless = {(each.part.aspect, each.name or each.part.role): each.part for each in unnamed}.values()
    titles = [_TITLES[part.aspect] for part in harmless if part in setups.SETTINGS]
    counts = Counter(_NOUNS[part.aspect] for part in harmless if part not in setups.SETTINGS)
    titles += [
        f"{_NUMBERS[count] if count < len(_NUMBERS) else count} {noun}{'s' * (count > 1)}"
        for noun, count in counts.items()
    ]
    rest = f"; {listed(titles)} make{'s' * (len(harmless) == 1)} no difference"
    if last_step:
        passes = f"the {last_step} step {passes}"
        rest = f"; up to there, {listed(titles)} {'does' if len(harmless) == 1 else 'do'} not matter"
    return f"{subject} fails {fails}{',' * (len(factors) > 1)} and passes {passes}{rest if harmless else ''}."


def behind_the_os(passing: Report, failing: Report) -> Iterator[str]:
    differences = {each.aspect: each.values for each in comparison.compare([failing, passing]).differences}
    pairs = [
        f"{title} {' against '.join(map(str, differences[name]))}"
        for name, title in _BEHIND_AN_OS.items()
        if name in differences
    ]
    if pairs:
        yield f"The failing system differs in {listed(pairs)}."


def listed(items: Sequence[str]) -> str:
    if items and items[-1].startswith("and "):
        return " ".join([", ".join(items[:-1]), items[-1]])
    return " and ".join(filter(None, [", ".join(items[:-1]), *items[-1:]]))
