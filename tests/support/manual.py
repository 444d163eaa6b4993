"""The commands in the README and the manual. Those in an `sh` block can be run; the others only parsed."""

import re
import shlex

from tests.support.testbed import CHECKOUT

PAGES = [CHECKOUT / "README.md", *sorted(CHECKOUT.glob("docs/*.md"))]


def blocks(page, *languages):
    found = re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)
    return [text for language, text in found if language in languages]


def commands(page, *languages):
    """Each one's line, its words, and the exit code that its comment states."""
    for line in "".join(blocks(page, *languages)).replace("\\\n", " ").splitlines():
        if line.startswith("ebrig "):
            code = re.search(r"# exit (\d+)", line)
            yield line, shlex.split(line.partition(" > ")[0], comments=True)[1:], int(code[1]) if code else 0
