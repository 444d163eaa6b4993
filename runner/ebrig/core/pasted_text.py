"""What a web page, a chat or a mail does to a text. It is undone in a report, and only named in a file."""

import re

_DAMAGE = (
    (r"^\s*(```|~~~)", "has a Markdown fence: take it out"),
    ("\N{NO-BREAK SPACE}", "has a no-break space: replace it with an ordinary one"),
    ("[\u2018-\u201f]", "has typographic quotes: replace them with plain ones"),
    (r"\\[ \t]+$", "has a space after its backslash: take it out"),
    (r":[ \t]*\t *$", "ends in a tab: take it out"),
    # No key or parameter starts with a capital.
    (r"^[A-Z][^=\[\]{}]*([,.:!?]|\s\S+\s\S+)\s*$", "looks like a sentence: take it out, or start it with #"),
)


def plain_lines(text: str) -> str:
    """With ordinary spaces and line ends."""
    return text.replace("\r\n", "\n").replace("\r", "\n").replace("\N{NO-BREAK SPACE}", " ")


def as_typed(text: str) -> str:
    """With the dashes and quotes that an editor has made typographic. Before a word, a dash was two."""
    text = re.sub(r"(?<![^\s=`(])-?[\u2013\u2014](?=[a-z])", "--", text)
    text = re.sub(r"[\u2010-\u2015\u2212]|(?<= )--(?= Linux )", "-", text)
    return re.sub(r"[\u201c-\u201f]", '"', re.sub(r"[\u2018-\u201b]", "'", text))


def damage_in(text: str, near: int | None = None) -> str | None:
    """For a file that a parser has refused at the line `near`: a sentence that names the line and cause."""
    lines = text.replace("\r\n", "\n").split("\n")
    suspects = [(n, line) for n, line in enumerate(lines, 1) if not line.lstrip().startswith("#")]
    for number, line in suspects:
        for pattern, cause in _DAMAGE if near in (None, number) else ():
            if re.search(pattern, line):
                return f"Line {number} {cause}."
    return None
