"""The examples in the README and the manual. docs/contributing.md says how they are written."""

import re
import shlex
from dataclasses import dataclass

from tests.support.testbed import CHECKOUT

PAGES = [CHECKOUT / "README.md", CHECKOUT / "CHANGELOG.md", *sorted(CHECKOUT.glob("docs/*.md"))]

_OF_A_FIRST_RUN = re.compile(
    r"(Making a .* base|Loading the base|Building the .* image|(Preparing|Fetching) EasyBuild).*|.* \(at \d.*"
)
_VARYING = {
    r" \(last time it took [^)]*\)": "",
    r"\d{4}-\d\d-\d\d[ T]\d\d:\d\d\S*": "DATE",
    r"\b(\d+h \d\dm|\d+m \d\ds|\d+s)\b": "TIME",
    r"total: [^)]*": "total: TIME",
    r"\b[\d.]+ (bytes|[kMG]i?B)\b": "SIZE",
    r"\b[0-9a-f]{7,}\b": "HASH",
    r"\s+": " ",
}


@dataclass
class Example:
    command: str
    output: str

    @property
    def exit_code(self):
        stated = re.search(r"# exit (\d+)", self.command)
        return int(stated[1]) if stated else 0

    def shows(self, printed):
        pattern = "".join(
            r"(?:.*\n)*?" if line == "..." else ".*".join(map(re.escape, line.split("..."))) + "\n"
            for line in _comparable_lines(self.output)
        )
        return bool(re.fullmatch(pattern, "".join(f"{line}\n" for line in _comparable_lines(printed))))


def blocks(page, language):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [text for name, text in found if name == language]


def examples(page):
    parts = re.split(r"^\$ (.*)\n", "".join(blocks(page, "console")), flags=re.MULTILINE)[1:]
    return [Example(command, output) for command, output in zip(parts[::2], parts[1::2], strict=True)]


def ebrig_arguments(page):
    """Of each ebrig command on the page, whether or not the tests run it."""
    lines = "".join(blocks(page, "sh")).splitlines() + [example.command for example in examples(page)]
    lines += re.findall(r"\| `(ebrig .* --[^`]*)` \|", page.read_text())
    return [shlex.split(line, comments=True)[1:] for line in lines if line.startswith("ebrig ")]


def _comparable_lines(text):
    for line in text.splitlines():
        if line.strip() and not _OF_A_FIRST_RUN.fullmatch(line):
            for varying, replacement in _VARYING.items():
                line = re.sub(varying, replacement, line)
            yield line.strip()
