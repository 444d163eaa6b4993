"""Keeping the secrets that a build was given out of everything that it leaves behind."""

import json
import mmap
import re
import stat
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from ebrig.model.request import BuildRequest
from ebrig.store.trees import regular_files

_SECRET_NAME = re.compile(
    r"TOKEN|SECRET|PASSW|PASSPHRASE|CREDENTIAL|APIKEY|(^|_)(KEY|PASS|PAT|AUTH)(_|$)", re.I
)
_NAMES_A_PLACE = re.compile(r"_(FILE|PATH|DIR|SOCK)$", re.I)
_URL_PASSWORD = re.compile(r"://[^/\s:@]*:([^/\s]+)@")
_KNOWN_TOKEN = re.compile(r"\b(?:gh[pousr]_|github_pat_|glpat-|hf_|xox[abp]-|AKIA)[\w-]{16,}")
# Masking anything shorter would damage unrelated text.
_SHORTEST = 6
_Model = TypeVar("_Model", bound=BaseModel)


def is_secret(name: str, value: str) -> bool:
    return bool(secret_parts(name, value))


def secret_parts(name: str, value: str) -> list[str]:
    if _SECRET_NAME.search(name) and not _NAMES_A_PLACE.search(name):
        return [value]
    return _URL_PASSWORD.findall(value) + _KNOWN_TOKEN.findall(value)


def without_secrets(request: BuildRequest) -> BuildRequest:
    """A secret given as NAME=VALUE is recorded as NAME, which takes it from the environment."""
    options = request.options
    pairs = [entry.partition("=") for entry in options.env]
    env = tuple(name if is_secret(name, value) else name + equals + value for name, equals, value in pairs)
    proxy = None if is_secret("proxy", options.proxy or "") else options.proxy
    git_mirror = None if is_secret("mirror", options.git_mirror or "") else options.git_mirror
    update = {"env": env, "proxy": proxy, "git_mirror": git_mirror}
    return request.model_copy(update={"options": options.model_copy(update=update)})


class Secrets:
    def __init__(self, variables: Mapping[str, str], others: Iterable[str] = ()) -> None:
        values = [*others, *(part for name, value in variables.items() for part in secret_parts(name, value))]
        lines = {line for value in values for line in value.splitlines() if len(line) >= _SHORTEST}
        spellings = lines | {json.dumps(line, ensure_ascii=a)[1:-1] for line in lines for a in (True, False)}
        spellings |= {line.replace("'", "'\"'\"'") for line in lines}  # as a shell script quotes it
        encoded = sorted((text.encode(errors="surrogateescape") for text in spellings), key=len, reverse=True)
        self._pattern = re.compile(b"|".join(map(re.escape, encoded))) if encoded else None

    def __bool__(self) -> bool:
        return self._pattern is not None

    def mask(self, data: bytes) -> bytes:
        return self._pattern.sub(lambda match: b"*" * len(match[0]), data) if self._pattern else data

    def mask_model(self, model: _Model) -> _Model:
        """Mask its text. Field names and fixed words such as statuses stay, whatever the secret is."""
        changes = {name: self._masked(value) for name, value in model if name not in ("status", "kind")}
        return model.model_copy(update=changes) if self._pattern else model

    def _masked(self, value: Any) -> Any:
        match value:
            case str():
                return self.mask(value.encode(errors="replace")).decode(errors="replace")
            case BaseModel():
                return self.mask_model(value)
            case list() | tuple():
                return type(value)(map(self._masked, value))
            case dict():
                return {key: self._masked(item) for key, item in value.items()}
        return value

    def scrub(self, folder: Path) -> list[Path]:
        """Mask them in place in every file, keeping its size. Returns the files that held one."""
        pattern = self._pattern
        return [path for path in regular_files(folder) if _scrub_file(path, pattern)] if pattern else []


def _scrub_file(path: Path, pattern: re.Pattern[bytes]) -> bool:
    status = path.stat()
    if not status.st_size:
        return False
    path.chmod(status.st_mode | stat.S_IRUSR | stat.S_IWUSR)
    try:
        with path.open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
            spans = [match.span() for match in pattern.finditer(content)]
            for start, end in spans:
                content[start:end] = b"*" * (end - start)
    finally:
        path.chmod(status.st_mode)
    return bool(spans)
