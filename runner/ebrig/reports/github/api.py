"""GitHub's REST API, as far as comments and gists go."""

import os
import time
from collections.abc import Iterator, Mapping
from datetime import datetime
from typing import Any, TypeVar
from urllib.parse import urljoin, urlsplit

import requests
import urllib3
from pydantic import BaseModel, TypeAdapter, ValidationError

from ebrig.core import web
from ebrig.core.choices import GITHUB
from ebrig.core.errors import EbrigError, HostError, UsageError
from ebrig.core.request import GitOptions
from ebrig.core.settings import proxies

RATE_LIMIT = "rate-limit"
_TOKEN_VARIABLES = ("GITHUB_TOKEN", "GH_TOKEN")
_PUBLIC_API = "https://api.github.com"
_PUBLIC_HOSTS = (GITHUB, _PUBLIC_API, "https://gist.github.com", "https://gist.githubusercontent.com")
_TIMEOUT_SECONDS = (10, 60)
_LONGEST_WAIT_SECONDS = 60
_ATTEMPTS = 4
# Not a POST, which may have taken effect although the server failed.
_RETRIES = urllib3.Retry(
    _ATTEMPTS - 1,
    connect=0,
    allowed_methods=["GET"],
    status_forcelist=range(500, 600),
    backoff_factor=1,
    raise_on_status=False,
    respect_retry_after_header=False,
)
_LARGEST_ANSWER = 64 << 20
_MOST_PAGES = 100
_Shape = TypeVar("_Shape")


class Comment(BaseModel):
    id: int
    body: str | None = None
    created_at: datetime
    html_url: str


class _File(BaseModel):
    content: str | None = None
    truncated: bool = False
    raw_url: str = ""


class _Gist(BaseModel):
    html_url: str = ""
    files: dict[str, _File] = {}


class _User(BaseModel):
    login: str


def tokens() -> list[str]:
    return list(filter(None, (os.environ.get(name, "").strip() for name in _TOKEN_VARIABLES)))


def origin_of(url: str) -> str:
    parts = urlsplit(url)
    return f"{parts.scheme}://{parts.netloc}".lower()


class GitHub:
    def __init__(self, options: GitOptions, url: str | None = None) -> None:
        """The token belongs to the configured GitHub, so a client of another `url` goes without."""
        url = url or options.github_url
        configured = options.github_api_url if url == options.github_url else None
        self._api = configured or (_PUBLIC_API if url == GITHUB else f"{url}/api/v3")
        self._origins = {origin_of(url), origin_of(self._api), *_PUBLIC_HOSTS}
        self._token = next(iter(tokens()), None) if url == options.github_url else None
        self._proxies = {name.removesuffix("_proxy"): value for name, value in proxies(options).items()}
        self._session = web.Session(options.ca_certificate, _RETRIES)

    def comments(self, repository: str, number: int) -> Iterator[Comment]:
        url: str | None = f"{self._api}/repos/{repository}/issues/{number}/comments?per_page=100"
        for _ in range(_MOST_PAGES):
            if not url:
                return
            answer, content = self._send("GET", url, f"pull request {number} of {repository}")
            yield from _decoded(list[Comment], content)
            url = answer.links.get("next", {}).get("url")

    def opening(self, repository: str, number: int) -> Comment:
        """The text that an issue or a pull request starts with."""
        url = f"{self._api}/repos/{repository}/issues/{number}"
        return _decoded(Comment, self._send("GET", url, f"issue {number} of {repository}")[1])

    def gist(self, gist_id: str) -> str:
        """The text of all its files."""
        what = f"gist {gist_id}"
        files = _decoded(_Gist, self._send("GET", f"{self._api}/gists/{gist_id}", what)[1]).files.values()
        return "\n".join(
            self._send("GET", file.raw_url, what)[1].decode(errors="replace")
            if file.truncated or file.content is None
            else file.content
            for file in files
        )

    def login(self) -> str:
        if not self._token:
            remedy = f"Put a token that may write gists and comments in {_TOKEN_VARIABLES[0]}."
            raise UsageError("Posting needs a GitHub token.", remedy)
        return _decoded(_User, self._send("GET", f"{self._api}/user", "user for this token")[1]).login

    def create_gist(self, name: str, text: str, description: str) -> str:
        body = {"description": description, "public": False, "files": {name: {"content": text}}}
        what = "permission for this token to write gists"
        return _decoded(_Gist, self._send("POST", f"{self._api}/gists", what, body)[1]).html_url

    def create_comment(self, repository: str, number: int, text: str) -> str:
        url = f"{self._api}/repos/{repository}/issues/{number}/comments"
        what = f"pull request {number} of {repository}"
        return _decoded(Comment, self._send("POST", url, what, {"body": text})[1]).html_url

    def _send(
        self, method: str, url: str, what: str, body: Mapping[str, Any] | None = None
    ) -> tuple[requests.Response, bytes]:
        for attempt in range(1, _ATTEMPTS + 1):
            answer, content = self._exchange(method, url, body)
            wait = _limit_ends_in(answer, content)  # GitHub says it in headers that the library does not read
            if answer.is_redirect:
                url = urljoin(url, answer.headers["Location"])
            elif answer.ok:
                return answer, content
            elif wait is None or wait > _LONGEST_WAIT_SECONDS or attempt == _ATTEMPTS:
                break
            else:
                time.sleep(wait)
        raise self._refusal(answer, content, what)

    def _exchange(
        self, method: str, url: str, body: Mapping[str, Any] | None
    ) -> tuple[requests.Response, bytes]:
        if origin_of(url) not in self._origins:
            raise HostError(f"GitHub's answer leads to {origin_of(url)}, which ebrig does not follow.")

        def sign(request: requests.PreparedRequest) -> requests.PreparedRequest:
            if self._token and origin_of(url) == origin_of(self._api):
                request.headers["Authorization"] = f"Bearer {self._token}"
            return request

        content = bytearray()
        try:
            with self._session.request(
                method,
                url,
                json=body,
                auth=sign,
                headers={"Accept": "application/vnd.github+json", "User-Agent": "ebrig"},
                proxies=self._proxies,
                timeout=_TIMEOUT_SECONDS,
                allow_redirects=False,
                stream=True,
            ) as answer:
                for chunk in answer.iter_content(1 << 16):
                    content += chunk
                    if len(content) > _LARGEST_ANSWER:
                        raise UsageError(f"{url} is larger than {_LARGEST_ANSWER >> 20} MB.")
        except (requests.RequestException, ValueError) as error:
            message = f"{origin_of(url)} cannot be reached ({type(error).__name__})."
            raise HostError(message, "Check the network and --proxy.", kind="download") from None
        return answer, bytes(content)

    def _refusal(self, answer: requests.Response, content: bytes, what: str) -> EbrigError:
        if (wait := _limit_ends_in(answer, content)) is not None:
            remedy = "" if self._token else f", or put a token in {_TOKEN_VARIABLES[0]}"
            return HostError(
                "GitHub's rate limit is used up.", f"Wait {wait // 60 + 1} min{remedy}.", kind=RATE_LIMIT
            )
        if answer.status_code == 401:
            return UsageError("GitHub does not accept the token.", f"Check {' and '.join(_TOKEN_VARIABLES)}.")
        if answer.status_code in (404, 410):
            return UsageError(f"GitHub has no {what}.")
        said = content.decode(errors="replace")[:300].splitlines()[:5]
        remedy = "Try again later." if answer.status_code >= 500 else "Check what the token may do."
        return HostError(f"GitHub answered {answer.status_code} {answer.reason}.", remedy, said)


def _limit_ends_in(answer: requests.Response, content: bytes) -> int | None:
    headers = answer.headers
    if answer.status_code not in (403, 429):
        return None
    if headers.get("Retry-After", "").isdigit():
        return int(headers["Retry-After"])
    if headers.get("X-RateLimit-Remaining") == "0" and headers.get("X-RateLimit-Reset", "").isdigit():
        return max(1, int(headers["X-RateLimit-Reset"]) - int(time.time()) + 1)
    is_limit = answer.status_code == 429 or b"secondary rate limit" in content
    return _LONGEST_WAIT_SECONDS + 1 if is_limit else None


def _decoded(shape: type[_Shape], content: bytes) -> _Shape:
    try:
        return TypeAdapter(shape).validate_json(content)
    except ValidationError:
        remedy = "Check the setting github_url, and whether a proxy answered in its place."
        raise HostError("GitHub's answer is not what its API describes.", remedy) from None
