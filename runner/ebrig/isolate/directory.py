"""The folder of a search: its trials, and its result as JSON, as a comment and as a page."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from urllib.parse import quote

from ebrig.core import templating
from ebrig.core.errors import UsageError
from ebrig.core.files.locks import try_lock
from ebrig.core.files.publishing import write_atomically
from ebrig.core.run_directory import RunDirectory
from ebrig.core.text import duration, printable
from ebrig.isolate.result import Isolation
from ebrig.reports import markdown

RESULT, COMMENT, PAGE = "isolation.json", "comment.md", "isolation.html"


@contextmanager
def claimed(out: Path | None, subject: str) -> Iterator[Path]:
    """A new folder, or that of an earlier search."""
    if not (out and (out / RESULT).is_file()):
        out = RunDirectory.claim(out, f"isolate-{subject}").path
        write_atomically(out / RESULT, Isolation().model_dump_json(indent=2))
    if not (lock := try_lock(out / RESULT)):
        raise UsageError(f"Another search is using {out}.", "Wait for it, or choose another --out.")
    with lock:
        yield out


def save(isolation: Isolation, out: Path) -> None:
    def link(directory: str) -> str:
        return f"./{quote(str(Path(directory).relative_to(out)))}/report.md"

    helpers = {"text": markdown.escaped, "fenced": markdown.fenced, "duration": duration, "link": link}
    for name, template in {COMMENT: "comment.md.j2", PAGE: "page.html.j2"}.items():
        write_atomically(
            out / name, printable(templating.render(f"isolate/{template}", found=isolation, **helpers))
        )
    write_atomically(out / RESULT, isolation.model_dump_json(indent=2) + "\n")
