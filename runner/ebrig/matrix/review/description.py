"""The easyblock pull requests that a description asks for. Authors have no fixed form for that."""

import re
from dataclasses import dataclass

from ebrig.core.choices import GITHUB_ACCOUNT

_FORMER_ACCOUNT = "hpcugent"
# What is struck out or hidden, and the line that eb itself writes.
_NOT_SAID = re.compile(
    r"~~[^~]*~~|~[^~\s][^~\n]{0,500}~|<!--.*?(?:-->|\Z)|<(s|del|strike)>.*?(?:</\1>|\Z)|created using",
    re.DOTALL,
)
_REFERENCE = re.compile(
    r"(?:(?<![\w-])(?P<account>[\w-]+)/)?easybuild-easyblocks(?:/pull/|#)(?P<linked>\d{1,9})"
    r"|easyblocks?(?:[ -]from)?(?:[ -](?:pr|pull request)s?[ :=#]{0,3}|#)(?P<named>\d{1,9}(?:,\d{1,9})*)",
    re.IGNORECASE,
)
_NEED = (
    r"requir|depend(?:s|ing|ent)?\b|need|prerequisite|blocked|rel(?:y|ies)\b|wait|include\b|\bus(?:es?|ing)\b"
    r"|(?:test(?:ed|ing)?|buil[dt]|goes|together|along|works?) (?:\w+ )?with"
)
_CUE = re.compile(
    rf"(?P<against>(?:\bno|\bnot|n['\u2019]t|\bwithout)\b(?: \w+){{0,2}} (?:{_NEED})"
    r"|see also|similar|\bsame\b|workaround|related"
    r"|supersed|replac|instead of|unlike|(?:required|needed|used) (?:by|for))"
    rf"|{_NEED}",
    re.IGNORECASE,
)
_DENIED = re.compile(rf"\W*(?:is |are )?(?:no|not|isn['\u2019]t)\b(?: \w+){{0,2}} (?:{_NEED})", re.IGNORECASE)
_LIST_ITEM = re.compile(r"\s*(?:[-*+] |\d+[.)] |https?://|[\w/-]+#\d)")


@dataclass(frozen=True)
class Easyblocks:
    needed: list[int]
    mentioned: list[int]  # the others


def easyblocks_in(description: str, account: str) -> Easyblocks:
    """The nearest words before a reference decide, or those after it, or the line that its list follows."""
    accounts = {account.lower(), *([_FORMER_ACCOUNT] if account == GITHUB_ACCOUNT else [])}
    found: dict[int, bool] = {}
    above, is_open = None, False
    for line in filter(str.strip, _NOT_SAID.sub("", description).splitlines()):
        continues = above if is_open or _LIST_ITEM.match(line) else None
        for reference in _REFERENCE.finditer(line):
            if (reference["account"] or account).lower() in accounts:
                before, after = line[: reference.start()][-300:], line[reference.end() :][:300]
                said = (_asks(before), _asks(after, "first"), continues)
                is_needed = next((each for each in said if each is not None), False)
                for number in map(int, (reference["linked"] or reference["named"]).split(",")):
                    found[number] = found.get(number) or (is_needed and not _DENIED.match(after))
        if not _LIST_ITEM.match(line):
            above = True if re.search(r"dependenc(y|ies)\W*$", line, re.IGNORECASE) else _asks(line)
        is_open = not _REFERENCE.search(line) and not line.rstrip().endswith((".", "!", "?"))
    return Easyblocks([n for n in found if found[n]], [n for n in found if not found[n]])


def _asks(words: str, which: str = "last") -> bool | None:
    cues = [not cue["against"] for cue in _CUE.finditer(words)]
    return cues[0 if which == "first" else -1] if cues else None
