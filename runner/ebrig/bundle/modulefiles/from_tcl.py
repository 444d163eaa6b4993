"""Reading the Tcl that EasyBuild writes into a module file."""

import re
from collections.abc import Iterator
from functools import reduce

from ebrig.bundle.modulefiles.statements import Call, If, Parsed, Statement, Untranslatable, Value, call

_FUNCTIONS = {
    ("setenv",): "setenv",
    ("pushenv",): "pushenv",
    ("unsetenv",): "unsetenv",
    ("conflict",): "conflict",
    ("family",): "family",
    ("prereq",): "prereq_any",
    ("depends-on",): "depends_on",
    ("module-whatis",): "whatis",
    ("module-version",): "module_version",
    ("set-alias",): "set_alias",
    ("error",): "LmodError",
    ("is-loaded",): "isloaded",
    ("module", "load"): "load",
    ("module", "unload"): "unload",
    ("puts", "stderr"): "LmodMessage",
    ("file", "isdirectory"): "isDir",
    ("file", "join"): "pathJoin",
}
_PART = re.compile(
    r"\\(?P<escaped>.)|\$(?:::)?env\((?P<env>\w+)\)|\$\{?(?P<name>(?<=\{)\w+\}|\w+)|.", re.DOTALL
)


def parse(text: str) -> Parsed:
    parsed: Parsed = []
    for words in _commands(text):
        try:
            parsed.append((" ".join(words), _statement(words)))
        except (Untranslatable, RecursionError):
            parsed.append((" ".join(words), None))
    return parsed


def _commands(text: str) -> Iterator[list[str]]:
    """Each as its words, which keep their quotes and braces."""
    words: list[str] = []
    at = 0
    while at < len(text):
        if text[at] in "\n;" or (text[at] == "#" and not words):
            at = (text.find("\n", at) + 1 or len(text)) if text[at] == "#" else at + 1
            yield from [words] * bool(words)
            words = []
        elif text[at].isspace() or text.startswith("\\\n", at):
            at += 2 if text[at] == "\\" else 1
        else:
            words.append(text[at : (at := _end_of_word(text, at))])
    yield from [words] * bool(words)


def _end_of_word(text: str, start: int) -> int:
    opening, closing = "{}" if text[start] == "{" else "[]"
    at, depth, is_quoted = start, 0, False
    while at < len(text) and (depth or is_quoted or not (text[at].isspace() or text[at] == ";")):
        depth += (text[at] == opening) - (text[at] == closing and depth > 0)
        is_quoted ^= text[at] == text[start] == '"' and not depth
        at += 2 if text[at] == "\\" else 1
    return at


def _statement(words: list[str]) -> Statement:
    match words:
        case ["if", condition, then]:
            return If(_condition(condition), _block(then))
        case ["if", condition, then, "else", otherwise]:
            return If(_condition(condition), _block(then), _block(otherwise))
        case ["proc", "ModulesHelp", _, body]:
            match _block(body):
                case [Call("LmodMessage", texts)]:
                    return Call("help", texts)
        case ["set", name, value] if name.isidentifier() and name != "ModulesVersion":
            return call("local", name, _value(value))
        case ["module", "use", path]:
            return call("prepend_path", "MODULEPATH", _value(path))
        case ["prepend-path" | "append-path" as name, "-d" | "-delim" | "--delim", delimiter, key, value]:
            return call(name.replace("-", "_"), _value(key), _value(value), _value(delimiter))
        case ["prepend-path" | "append-path" as name, key, value] if not key.startswith("-"):
            return call(name.replace("-", "_"), _value(key), _value(value))
    return _call(words)


def _call(words: list[str]) -> Call:
    match words:
        case ["module-info", "mode", "load" | "remove" | "unload" as mode]:
            return call("==", call("mode"), "load" if mode == "load" else "unload")
        case ["getenv", name, *default] if len(default) < 2:
            return call("or", call("os.getenv", _value(name)), _value(default[0]) if default else "")
        case ["info", "exists", name] if variable := re.fullmatch(r"(?:::)?env\((\w+)\)", name):
            return call("~=", call("os.getenv", variable[1]), call("nil"))
    for start, name in _FUNCTIONS.items():
        rest = words[len(start) :]
        if tuple(words[: len(start)]) == start and not any(word.startswith("--") for word in rest):
            return Call(name, tuple(map(_value, rest)))
    raise Untranslatable


def _block(word: str) -> list[Statement]:
    return [_statement(words) for words in _commands(_inside(word))]


def _inside(word: str) -> str:
    if word[0] + word[-1] != "{}":
        raise Untranslatable
    return word[1:-1]


def _condition(word: str) -> Value:
    words = [each for command in _commands(_inside(word)) for each in command]
    operators = set(words[1::2])
    tests = [re.fullmatch(r"(!?)(\[.*\])", each, re.DOTALL) for each in words[::2]]
    if len(words) % 2 == 0 or not all(tests) or operators not in (set(), {"||"}, {"&&"}):
        raise Untranslatable
    values = [call("not", _value(test[2])) if test[1] else _value(test[2]) for test in tests if test]
    return reduce(lambda left, right: call("or" if "||" in operators else "and", left, right), values)


def _value(word: str) -> Value:
    if word[0] == "{":
        return _inside(word)
    if word[0] + word[-1] == "[]" and len(commands := list(_commands(word[1:-1]))) == 1:
        return _call(commands[0])
    parts: list[Value] = [""]
    for part in _PART.finditer(word[1:-1] if word[0] == '"' else word):
        if part["env"] or part["name"]:
            name = (part["env"] or part["name"]).rstrip("}")
            parts += [call("os.getenv" if part["env"] else "variable", name), ""]
        elif part[0] == "[" or re.fullmatch(r"[\dabfruvxU\n]", part["escaped"] or ""):
            raise Untranslatable
        else:
            parts[-1] = str(parts[-1]) + {"\\n": "\n", "\\t": "\t"}.get(part[0], part["escaped"] or part[0])
    return reduce(lambda left, right: call("..", left, right), [part for part in parts if part] or [""])
