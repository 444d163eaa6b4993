"""What a link to GitHub names. Only numbers and ids are taken from it: the link itself is never opened."""

import re
from dataclasses import dataclass

from ebrig.core.choices import GITHUB
from ebrig.core.errors import UsageError

_THREAD = re.compile(
    r"/(?P<account>[\w-]+)/(?P<repository>[\w-][\w.-]*)/(?:pull|issues)/(?P<number>\d{1,9})\b"
    r"[^#]*(?:#issuecomment-(?P<comment>\d{1,19})|#.*)?",
    re.ASCII,
)


@dataclass(frozen=True)
class Address:
    github: str
    gist: str | None = None
    account: str = ""
    repository: str = ""
    number: int = 0
    comment: int | None = None


def is_address(text: str) -> bool:
    return bool(re.fullmatch(r"(https?://|(gist\.|www\.)?github\.com/)\S+", text))


def gist_id(link: str) -> str | None:
    """On any host, since sites that mirror GitHub rewrite the host and keep the id."""
    found = re.search(r"/([0-9a-f]{32}|[0-9a-f]{20})(?![\w-])", link)
    return found[1] if found else None


def read(address: str, configured: str) -> Address:
    whole = re.sub(r"^(?:https?://)?(?:www\.)?((?:gist\.)?github\.com/)", r"https://\1", address)
    github = next((home for home in (configured, GITHUB) if whole.startswith(f"{home}/")), None)
    if github and (thread := _THREAD.fullmatch(whole.removeprefix(github))):
        comment = int(thread["comment"]) if thread["comment"] else None
        return Address(github, None, thread["account"], thread["repository"], int(thread["number"]), comment)
    if "/commit/" not in whole and (gist := gist_id(whole)):
        return Address(configured, gist)
    raise UsageError(
        f"{address} is not the address of a comment, pull request or gist on {configured}.",
        "Paste the report's text into a file, or set github_url.",
    )
