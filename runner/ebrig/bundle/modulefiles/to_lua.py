"""Writing Lua for Lmod."""

import re

from ebrig.bundle.modulefiles.statements import Call, If, Parsed, Statement, Untranslatable, Value, indented

_OPERATORS = ("..", "==", "~=", "and", "or")


def render(parsed: Parsed) -> str | None:
    """None unless it can say all that the Tcl does: Lmod reads that too, but would prefer a poorer Lua."""
    names = {str(each.arguments[0]) for _, each in parsed if isinstance(each, Call) and each.name == "local"}
    try:
        return "".join(f"{line}\n" for _, statement in parsed for line in _statement(statement, names, True))
    except (Untranslatable, RecursionError):
        return None


def _statement(statement: Statement | None, names: set[str], is_at_top: bool = False) -> list[str]:
    match statement:
        case If(condition, then, otherwise):
            blocks = [indented([line for s in b for line in _statement(s, names)]) for b in (then, otherwise)]
            return [
                f"if {_value(condition, names)} then",
                *blocks[0],
                *["else"] * bool(otherwise),
                *blocks[1],
                "end",
            ]
        case Call("local", (name, value)) if name in names:
            return [f"{'local ' * is_at_top}{name} = {_value(value, names)}"]
        case Call(name) if name not in ("local", *_OPERATORS):
            return [_value(statement, names)]
    raise Untranslatable


def _value(value: Value, names: set[str]) -> str:
    if isinstance(value, str):
        escaped = re.sub(r'[\\"]', r"\\\g<0>", value).replace("\n", "\\n")
        return '"' + re.sub(r"[\x00-\x1f]", lambda match: f"\\{ord(match[0]):03}", escaped) + '"'
    if value.name == "variable":
        if value.arguments[0] not in names:
            raise Untranslatable
        return str(value.arguments[0])
    arguments = [_value(each, names) for each in value.arguments]
    if value.name in _OPERATORS:
        return f"({f' {value.name} '.join(arguments)})"
    return "nil" if value.name == "nil" else f"{value.name}({', '.join(arguments)})"
