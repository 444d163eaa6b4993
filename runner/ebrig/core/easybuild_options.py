"""EasyBuild's options as a report or a file lists them, and what is known of each."""

import glob
import os
import re
import tomllib
from collections.abc import Iterable, Sequence
from functools import cache
from pathlib import Path

from pydantic import BaseModel

Value = str | bool
# These name files on the host, in a list with commas and wildcards.
FILE_OPTIONS = (
    *("hooks", "include-easyblocks", "include-toolchains", "include-module-naming-schemes"),
    *("external-modules-metadata", "modules-header", "modules-footer", "configfiles"),
)


class Shaping(BaseModel):
    value: re.Pattern[str] | None = None  # None for a switch
    usual: list[Value] = [False]
    on_in_5: bool = False


class _Knowledge(BaseModel):
    harmless: list[str]
    shaping: dict[str, Shaping]


@cache
def _knowledge() -> _Knowledge:
    return _Knowledge.model_validate(tomllib.loads(Path(__file__).with_suffix(".toml").read_text()))


def shaping() -> dict[str, Shaping]:
    return _knowledge().shaping


def is_harmless(name: str) -> bool:
    """Whether it has no effect on what is installed, or on whether that passes."""
    return bool(re.fullmatch("|".join(_knowledge().harmless), name))


def anchored(words: Sequence[str], folder: Path, unless_in: Path | None = None) -> tuple[str, ...]:
    """The arguments in a file of that folder, with the whole paths of the files that they name there."""

    def whole(name: str) -> str:
        def is_in(place: Path | None) -> bool:
            return bool(place and name and (os.path.exists(place / name) or glob.glob(name, root_dir=place)))

        return os.path.abspath(folder / name) if is_in(folder) and not is_in(unless_in) else name

    naming = {f"--{name}" for name in (*FILE_OPTIONS, "ignoreconfigfiles", "easystack")}
    result = []
    for before, word in zip(["", *words], words, strict=False):
        flag, equals, value = ("", "", word) if before in naming else word.partition("=")
        if before in naming or flag in naming:
            word = flag + equals + ",".join(whole(name.strip()) for name in value.split(","))
        result.append(word)
    return tuple(result)


def settings_in(words: Iterable[str]) -> dict[str, Value]:
    """From a command line, or from the lines of a full configuration. An empty value counts as off."""
    settings: dict[str, Value] = {}
    open_option = None
    for word in words:
        if word.startswith("--"):
            name, equals, value = word[2:].partition("=")
            if equals:
                settings[name] = False if value.strip("'") in ("", "False", "None") else value.strip("'")
            else:
                settings[re.sub("^(dis|en)able-", "", name)] = not name.startswith("disable-")
            open_option = None if equals or name.startswith(("disable-", "enable-")) else name
        elif open_option and not word.startswith("-") and not word.endswith(".eb"):
            settings[open_option], open_option = word, None
        else:
            open_option = None
    return settings
