"""Finding secrets in what a build leaves, and replacing them with asterisks."""

import bz2
import gzip
import json
import lzma
import mmap
import os
import re
import stat
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, TypeVar

from pydantic import BaseModel

from ebrig.core.files.hashing import text_digest
from ebrig.core.files.trees import regular_files, walk

# Masking anything shorter would damage unrelated text.
_SHORTEST = 6
_BYTES_BETWEEN_TICKS = 1 << 28
# Fields of our records: those that ebrig or the user chose, and those that quote a build.
_OWN_FIELDS = ("status", "kind", "easyconfig", "log", "tree", "directory")
_QUOTING_FIELDS = (
    *("message", "evidence", "error", "reason", "failed_command", "failed_tests", "failed_checks"),
    *("compiler_flags", "configuration", "environment", "new_failures"),
)
_ZIPPED_LOG = re.compile(r"easybuild-.*\.log\.[A-Za-z]\w*")  # by --zip-logs, which takes any program
_ZIP_FORMATS: dict[str, Callable[[Path, str], Any]] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
_Model = TypeVar("_Model", bound=BaseModel)


class Secrets:
    def __init__(self, secrets: Iterable[str] = (), private: Iterable[str] = ()) -> None:
        """Private values are masked only in logs and in what reports quote: software may well hold them."""
        self._secrets: list[bytes] = []
        self._all = _spellings(private)
        self._adding = threading.Lock()
        self.add(secrets)

    def add(self, secrets: Iterable[str]) -> None:
        """Some are known only once EasyBuild has read its configuration."""
        new = _spellings(secrets)
        with self._adding:
            self._all, self._secrets = (_longest_first([*old, *new]) for old in (self._all, self._secrets))

    def __bool__(self) -> bool:
        return bool(self._secrets)

    @property
    def digest(self) -> str:
        return text_digest(*sorted(map(bytes.hex, self._secrets)))

    def mask(self, data: bytes) -> bytes:
        return _masked(data, self._all)

    def mask_secrets(self, data: bytes) -> bytes:
        """It keeps the private values."""
        return _masked(data, self._secrets)

    def mask_stream(self, chunks: Iterable[bytes]) -> Iterator[bytes]:
        held = b""
        for chunk in chunks:
            cut = self.safe_cut(held := held + chunk)
            yield self.mask(held[:cut])
            held = held[cut:]
        yield self.mask(held)

    def safe_cut(self, data: bytes) -> int:
        """How much of an unfinished text can be masked without knowing what follows."""
        cut = max(0, len(data) - len(self._all[0]) + 1) if self._all else len(data)
        spans = (match.span() for match in _pattern(self._all).finditer(data)) if self._all else ()
        return next((start for start, end in spans if start < cut < end), cut)

    def mask_model(self, model: _Model) -> _Model:
        return self._mask_fields(model, is_quoted=False) if self._all else model

    def scrub(self, folder: Path) -> list[Path]:
        """Mask them in place in every file, keeping its size. Returns the files that held one."""
        files = regular_files(folder) if self._all else ()
        return [path for path in files if self.scrub_file(path)]

    def scrub_logs(self, root: Path, records: str, own_log: str | None) -> None:
        """The patterns are for paths below `root`: of all that a run recorded, and of a log of any name."""
        for path in regular_files(root) if self._all else ():
            name = str(path.relative_to(root))
            if own_log and re.fullmatch(rf"{own_log}(\.\d+)?", name):
                _scrub(path, self._all)
            elif own_log and re.fullmatch(rf"{own_log}(\.\d+)?\.[A-Za-z]\w*", name):
                self._scrub_zipped(path)
            elif re.match(records, name) and _is_log(path):
                self.scrub_file(path)

    def places_in(self, tree: Path, tick: Callable[[], None]) -> list[str]:
        """The files, links and folders that hold a secret, or have one in their name. None is altered."""
        places = []
        for path in walk(tree, with_folders=True) if self._secrets else ():
            tick()
            relative, mode = path.relative_to(tree), path.lstat().st_mode
            names = os.fsencode(f"{relative}\0{os.readlink(path) if stat.S_ISLNK(mode) else ''}")
            is_named = any(secret in names for secret in self._secrets)
            if is_named or (stat.S_ISREG(mode) and _holds(path, self._secrets, tick)):
                places.append(str(relative))
        return places

    def scrub_file(self, path: Path) -> bool:
        if _ZIPPED_LOG.fullmatch(path.name):
            return self._scrub_zipped(path)
        return _scrub(path, self._all if _is_log(path) else self._secrets)

    def _scrub_zipped(self, path: Path) -> bool:
        # One that cannot be read here is only removed. The run directory has the same log.
        with _opened_up(path.parent, stat.S_IRWXU):
            masked = path.with_name(f".{path.name}")
            masked.unlink(missing_ok=True)
            with suppress(KeyError, OSError, EOFError, lzma.LZMAError):
                opened = _ZIP_FORMATS[path.suffix]
                with opened(path, "rb") as old, opened(masked, "xb") as new:
                    new.writelines(self.mask_stream(iter(lambda: old.read(1 << 20), b"")))
                masked.chmod(path.stat().st_mode)
                masked.replace(path)
                return False
            masked.unlink(missing_ok=True)
            path.unlink()
        return False

    def _mask_fields(self, model: _Model, is_quoted: bool) -> _Model:
        changes = {
            name: self._mask_value(value, is_quoted or name in _QUOTING_FIELDS)
            for name, value in model
            if is_quoted or name not in _OWN_FIELDS
        }
        return model.model_copy(update=changes)

    def _mask_value(self, value: Any, is_quoted: bool) -> Any:
        match value:
            case str():
                spellings = self._all if is_quoted else self._secrets
                return _masked(value.encode(errors="replace"), spellings).decode(errors="replace")
            case BaseModel():
                return self._mask_fields(value, is_quoted)
            case list() | tuple():
                return type(value)(self._mask_value(item, is_quoted) for item in value)
            case dict():
                return {key: self._mask_value(item, is_quoted) for key, item in value.items()}
        return value


def _spellings(values: Iterable[str]) -> list[bytes]:
    lines = {line for value in values for line in value.splitlines() if len(line) >= _SHORTEST}
    texts = lines | {json.dumps(line, ensure_ascii=a)[1:-1] for line in lines for a in (True, False)}
    texts |= {line.replace("'", "'\"'\"'") for line in lines}  # as a shell script quotes it
    return _longest_first(text.encode(errors="surrogateescape") for text in texts)


def _longest_first(spellings: Iterable[bytes]) -> list[bytes]:
    return sorted(set(spellings), key=len, reverse=True)


def _pattern(spellings: Sequence[bytes]) -> re.Pattern[bytes]:
    return re.compile(b"|".join(map(re.escape, spellings)))


def _masked(data: bytes, spellings: Sequence[bytes]) -> bytes:
    return _pattern(spellings).sub(lambda match: b"*" * len(match[0]), data) if spellings else data


def _is_log(path: Path) -> bool:
    is_named_so = path.name.endswith((".log", ".jsonl", ".env", "test_report.md"))
    return is_named_so or bool(_ZIPPED_LOG.fullmatch(path.name)) or "run-shell-cmd-output" in path.parts


def _holds(path: Path, spellings: Sequence[bytes], tick: Callable[[], None] = lambda: None) -> bool:
    if not spellings or not (size := path.stat().st_size):
        return False
    with _mapped(path, writable=False) as content:
        for start in range(0, size, _BYTES_BETWEEN_TICKS):
            tick()
            end = start + _BYTES_BETWEEN_TICKS + len(spellings[0])
            if any(content.find(spelling, start, end) >= 0 for spelling in spellings):
                return True
    return False


def _scrub(path: Path, spellings: Sequence[bytes]) -> bool:
    if not _holds(path, spellings):
        return False
    with _mapped(path, writable=True) as content:
        for start, end in [match.span() for match in _pattern(spellings).finditer(content)]:
            content[start:end] = b"*" * (end - start)
    return True


@contextmanager
def _mapped(path: Path, writable: bool) -> Iterator[mmap.mmap]:
    with (
        _opened_up(path, stat.S_IRUSR | (stat.S_IWUSR if writable else 0)),
        path.open("r+b" if writable else "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_WRITE if writable else mmap.ACCESS_READ) as content,
    ):
        yield content


@contextmanager
def _opened_up(path: Path, needed: int) -> Iterator[None]:
    """Whatever mode the build gave the path, it has the same afterwards."""
    mode = path.stat().st_mode
    if is_closed := mode & needed != needed:
        path.chmod(mode | needed)
    try:
        yield
    finally:
        if is_closed:
            path.chmod(mode)
