"""Reading an easystack file. It is data, so unlike an easyconfig it can be read on the host."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import yaml

from ebrig.core.errors import UsageError, unknown
from ebrig.core.files.reading import read_text
from ebrig.core.pasted_text import damage_in
from ebrig.easybuild import arguments

SUFFIXES = (".yml", ".yaml")
_KEYS = ("easyconfigs", "easybuild_version", "robot")  # EasyBuild reads the last two and ignores them
_REPEATED_OPTIONS = ("amend", "try-amend")
_LAYOUT = "List them under 'easyconfigs:', each on a line such as '- zlib-1.3.1.eb'."


@dataclass(frozen=True)
class Entry:
    easyconfig: str
    words: list[str]  # its own options, as they would be typed


class _Loader(yaml.BaseLoader):
    """It keeps every value as text, so version 8.10 stays 8.10."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        """YAML would keep only the last of a key."""
        seen = set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                raise yaml.YAMLError(f"line {key.start_mark.line + 1} has '{key.value}:' a second time")
            seen.add(key.value)
        return super().construct_mapping(node, deep)


def read(path: Path) -> list[Entry]:
    return parse(read_text("easystack file", path), path)


def parse(text: str, path: Path) -> list[Entry]:
    try:
        return _entries(text, path)
    except UsageError as error:
        # YAML takes most damage for content, so the parser's own line is no guide.
        raise UsageError(error.message, damage_in(text) or error.remedy) from None


def _entries(text: str, path: Path) -> list[Entry]:
    try:
        document = yaml.load(text, Loader=_Loader)
    except RecursionError:
        raise UsageError(f"{path} is nested too deeply to be an easystack file.", _LAYOUT) from None
    except yaml.YAMLError as error:
        raise UsageError(f"{path} is not valid YAML: {' '.join(str(error).split())}.", _LAYOUT) from None
    if isinstance(document, dict) and "easyconfigs" not in document:
        for key in document.keys() - set(_KEYS):
            raise unknown("key", key, _KEYS[:1], str(path))
    entries = document.get("easyconfigs") if isinstance(document, dict) else None
    if not entries or not isinstance(entries, list):
        raise UsageError(f"The easystack file {path} lists no easyconfigs.", _LAYOUT)
    return [_entry(item, f"entry {number} of {path}") for number, item in enumerate(entries, 1)]


def _entry(item: Any, where: str) -> Entry:
    if isinstance(item, str):
        item = {item: ""}
    if not isinstance(item, dict) or len(item) != 1:
        raise UsageError(f"There must be one easyconfig in {where}.", "Indent 'options:' below its name.")
    [(name, details)] = item.items()
    if "\N{NO-BREAK SPACE}" in name:
        raise UsageError(f"Cannot read the name in {where}.")
    if details and not isinstance(details, dict):
        raise UsageError(f"Only 'options:' may follow the name in {where}.")
    for key in set(details) - {"options"}:
        raise unknown("key", key, ["options"], where)
    options = (details and details["options"]) or {}
    if not name or not isinstance(options, dict):
        raise UsageError(
            f"Cannot read {where}.", "Write each option as 'name: value', with no dash in front."
        )
    words = [word for option, value in options.items() for word in _words(option, value, where)]
    return Entry(name.removesuffix(".eb") + ".eb", words)


def _words(option: str, value: Any, where: str) -> list[str]:
    flag = f"-{option}" if len(option) == 1 else f"--{option.lstrip('-')}"
    values = value if isinstance(value, list) else [value]
    if not all(isinstance(each, str) for each in values):
        raise UsageError(f"The option {option} in {where} must be a value or a list of values.")
    if option in _REPEATED_OPTIONS:
        return [f"{flag}={each}" for each in values]
    text = ",".join(values)
    if text.lower() in ("", "null", "~"):
        return [flag]
    word = arguments.word_for(option.lstrip("-"), text)
    if len(option) > 1 or word.startswith("--disable-"):
        return [word]
    return [flag, text] if "=" in word else [flag]
