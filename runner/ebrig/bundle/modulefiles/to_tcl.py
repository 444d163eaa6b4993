"""Writing Tcl with no more than the commands of Environment Modules 3.2, which CentOS 7 has."""

import re
from contextlib import suppress

from ebrig.bundle.modulefiles.statements import Call, If, Parsed, Statement, Untranslatable, Value, indented

_COMMANDS = {
    "setenv": "setenv",
    "unsetenv": "unsetenv",
    "conflict": "conflict",
    "prereq_any": "prereq",
    "whatis": "module-whatis",
    "load": "module load",
    "always_load": "module load",
    "unload": "module unload",
    "set_alias": "set-alias",
    "unset_alias": "unset-alias",
    "module_version": "module-version",
    "module_alias": "module-alias",
    "io.stderr:write": "puts stderr",
    "LmodMessage": "puts stderr",
    "LmodWarning": "puts stderr",
    "LmodError": "error",
}
_VALUES = {
    "myShellName": "[module-info shell]",
    "myModuleFullName": "[module-info name]",
    "myModuleName": "[file dirname [module-info name]]",
    "myModuleVersion": "[file tail [module-info name]]",
    "myFileName": "$::ModulesCurrentModulefile",
}
_TESTS = {"isloaded": "is-loaded", "isDir": "file isdirectory", "isFile": "file exists"}
_ONLY_FOR_LISTINGS = ("extensions", "add_property")


def render(parsed: Parsed) -> tuple[str, list[str]]:
    """The text, and the statements that it lacks."""
    writer, lines, lacking = _Writer(), ["#%Module"], []
    for text, statement in parsed:
        with suppress(Untranslatable, RecursionError):
            if statement:
                lines += writer.statement(statement)
                continue
        lacking.append(text)
        # Even in a comment, Tcl heeds a backslash at the end of a line.
        lines += [f"# Only in the Lua module: {line.rstrip(chr(92))}" for line in text.splitlines()]
    return "\n".join(lines) + "\n", lacking


def guarded_load(name: str) -> str:
    return f"if {{![is-loaded {name}]}} {{ module load {name} }}"


class _Writer:
    def __init__(self) -> None:
        self._variables: set[str] = set()

    def statement(self, statement: Statement) -> list[str]:
        if isinstance(statement, If):
            then, otherwise = (
                indented([line for each in block for line in self.statement(each)])
                for block in (statement.then, statement.otherwise)
            )
            tail = ["} else {", *otherwise] if otherwise else []
            return [f"if {{{self._test(statement.condition)}}} {{", *then, *tail, "}"] if then or tail else []
        return [] if statement.name in _ONLY_FOR_LISTINGS else self._command(statement)

    def _command(self, command: Call) -> list[str]:
        word = self._word
        match command.name, command.arguments:
            case "local", (str(name), value) if re.fullmatch(r"\w+", name, re.ASCII) and name != "env":
                line = f"set {name} {word(value)}"
                self._variables.add(name)
                return [line]
            case "help", texts:
                return ["proc ModulesHelp { } {", *indented([f"puts stderr {word(t)}" for t in texts]), "}"]
            case "prepend_path" | "append_path" | "remove_path", (name, value, *delimiter):
                options = "".join(f" -d {word(each)}" for each in delimiter[:1])
                return [f"{command.name.replace('_', '-')}{options} {word(name)} {word(value)}"]
            case "depends_on", names:
                return [guarded_load(word(name)) for name in names]
            case "prereq", names:
                return [f"prereq {word(name)}" for name in names]
            case "pushenv", (name, value):
                return [f"[lindex [concat [info commands pushenv] setenv] 0] {word(name)} {word(value)}"]
            case "family", (name,):
                return [f"if {{[llength [info commands family]]}} {{ family {word(name)} }}"]
            case "execute", (Call("table", ("cmd", text, "modeA", Call("table", modes))),):
                tests = " || ".join(map(_mode_test, modes)) or "0"
                return [f'if {{{tests}}} {{ puts stdout "{self._text(text)};" }}']
            case name, arguments if name in _COMMANDS and (len(arguments) == 1 or " " not in _COMMANDS[name]):
                return [" ".join([_COMMANDS[name], *map(word, arguments)])]
        raise Untranslatable

    def _word(self, value: Value) -> str:
        text = self._text(value)
        return text if re.fullmatch(r"[\w./+-]+", text, re.ASCII) else f'"{text}"'

    def _text(self, value: Value) -> str:
        """As it stands between double quotes."""
        match value:
            case str():
                escaped = re.sub(r'[\\$"\[\]{}]', r"\\\g<0>", value).replace("\n", "\\n")
                return re.sub(r"[\x00-\x1f]", lambda match: f"\\u{ord(match[0]):04x}", escaped)
            case Call("variable", (str(name),)) if name in self._variables:
                return f"${{{name}}}"
            case Call("..", parts):
                return "".join(map(self._text, parts))
            case Call("pathJoin", (first, *rest)):
                parts = tuple(part.strip("/") if isinstance(part, str) else part for part in rest)
                return "/".join(
                    [self._text(first).rstrip("/"), *(self._text(part) for part in parts if part)]
                )
            case Call("os.getenv", (name,)):
                return f"[lindex [array get ::env {self._word(name)}] 1]"
            case Call("or", (first, second)):
                choices = (f"{{format %s {self._word(each)}}}" for each in (first, second))
                return f"[if {{{self._test(first)}}} {' else '.join(choices)}]"
            case Call(name, ()) if name in _VALUES:
                return _VALUES[name]
        raise Untranslatable

    def _test(self, value: Value) -> str:
        match value:
            case Call("not", (inner,)):
                return f"!({self._test(inner)})"
            case Call("and" | "or" as operator, (left, right)):
                return f"({self._test(left)}) {'&&' if operator == 'and' else '||'} ({self._test(right)})"
            case Call("~=", operands):
                return f"!({self._test(Call('==', operands))})"
            case Call("==", (Call("mode"), mode)):
                return _mode_test(mode)
            case Call("==", (inner, Call("nil"))):
                return f"!({self._test(inner)})"
            case Call("==", (left, right)):
                return f"[string equal {self._word(left)} {self._word(right)}]"
            case Call("os.getenv", (name,)):
                return f"[llength [array names ::env {self._word(name)}]]"
            case Call("userInGroup", (group,)):
                return f"[lsearch -exact [split [exec id -Gn]] {self._word(group)}] >= 0"
            case Call(name, (argument,)) if name in _TESTS:
                return f"[{_TESTS[name]} {self._word(argument)}]"
        return f"[string length {self._word(value)}]"


def _mode_test(mode: Value) -> str:
    if mode not in ("load", "unload"):
        raise Untranslatable
    return f"[module-info mode {'load' if mode == 'load' else 'remove'}]"
