"""Asking the person at the terminal, if there is one."""

import sys
from collections.abc import Sequence

from ebrig.core.errors import UsageError
from ebrig.core.text import printable


class Terminal:
    def __init__(self, assume_yes: bool) -> None:
        self._assume_yes = assume_yes

    def confirm(self, question: str) -> bool:
        if self._assume_yes:
            return True
        answer = self.ask(f"{question} [y/N]")
        if answer is None:
            raise UsageError(f"{question} ebrig cannot ask without a terminal.", "Add --yes to agree.")
        return answer.lower() in ("y", "yes")

    def pick(self, question: str, choices: Sequence[str], default: int) -> int:
        for number, choice in enumerate(choices, 1):
            print(printable(f"{number:3}  {choice}"), file=sys.stderr)
        numbers = [str(number) for number in range(1, len(choices) + 1)]
        while (answer := None if self._assume_yes else self.ask(f"{question} [{default}]")) is not None:
            if answer in ("", *numbers):
                return int(answer or default)
        print(f"Using number {default} of {len(choices)}; choose another with --pick N.", file=sys.stderr)
        return default

    def ask(self, question: str) -> str | None:
        if not sys.stdin.isatty():
            return None
        print(f"{printable(question)} ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip()
