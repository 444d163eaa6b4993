"""Reading the Lua of a module file."""

import re

from ebrig.bundle.modulefiles.statements import Call, If, Parsed, Statement, Untranslatable, Value, call

_TOKEN = re.compile(
    r"""(?P<skip>\s+|--\[(?P<c>=*)\[.*?\](?P=c)\]|--[^\n]*)
    |\[(?P<s>=*)\[.*?\](?P=s)\]|"(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'
    |\w+(?:[.:]\w+)*|\.\.|[=~<>]=|.""",
    re.VERBOSE | re.DOTALL,
)
_ESCAPES = dict(zip("abfnrtv", "\a\b\f\n\r\t\v", strict=True))
_OPERATORS = (("or",), ("and",), ("==", "~=", ">=", "<=", "<", ">"), ("..",))  # the loosest first
_NESTING = dict.fromkeys(["if", "do", "function", "repeat", "(", "{"], 1)
_NESTING |= dict.fromkeys(["end", "until", ")", "}"], -1)


def parse(text: str) -> Parsed:
    return _Parser(text).parse()


class _Parser:
    def __init__(self, text: str) -> None:
        self._text = text
        self._tokens = [match for match in _TOKEN.finditer(text) if not match["skip"] and match[0] != ";"]
        self._at = 0

    def parse(self) -> Parsed:
        parsed: Parsed = []
        while (first := self._at) < len(self._tokens):
            try:
                statement: Statement | None = self._statement()
            except (Untranslatable, RecursionError):
                statement = None
                self._pass_over(first)
            parsed.append(
                (self._text[self._tokens[first].start() : self._tokens[self._at - 1].end()], statement)
            )
        return parsed

    def _pass_over(self, first: int) -> None:
        """To the first line that starts outside every block and bracket."""
        tokens = self._tokens
        self._at, depth = first + 1, _NESTING.get(tokens[first][0], 0)
        while self._peek() and (
            depth > 0 or "\n" not in self._text[tokens[self._at - 1].end() : tokens[self._at].start()]
        ):
            depth += _NESTING.get(self._take(), 0)

    def _statement(self) -> Statement:
        if self._accept("if"):
            return self._conditional()
        if self._accept("local") or self._peek(1) == "=":
            name = self._take()
            self._expect("=")
            return call("local", name, self._expression())
        value = self._operand()
        if isinstance(value, str) or value.name == "variable":
            raise Untranslatable
        return value

    def _conditional(self) -> If:
        condition = self._expression()
        self._expect("then")
        then = self._block()
        if self._accept("elseif"):
            return If(condition, then, [self._conditional()])
        otherwise = self._block() if self._accept("else") else []
        self._expect("end")
        return If(condition, then, otherwise)

    def _block(self) -> list[Statement]:
        statements = []
        while self._peek() not in ("elseif", "else", "end"):
            statements.append(self._statement())
        return statements

    def _expression(self, level: int = 0) -> Value:
        if level == len(_OPERATORS):
            return self._operand()
        value = self._expression(level + 1)
        while self._peek() in _OPERATORS[level]:
            value = call(self._take(), value, self._expression(level + 1))
        return value

    def _operand(self) -> Value:
        token = self._take()
        if token[0] in "\"'[" and len(token) > 1:
            return _string(token)
        if token == "not":
            return call("not", self._operand())
        if token == "(":
            value = self._expression()
            self._expect(")")
            return value
        if token == "{":
            return Call("table", self._list("}"))
        if not re.match(r"\w", token) or token in ("true", "false", "function"):
            raise Untranslatable
        if self._accept("("):
            return Call(token, self._list(")"))
        if self._peek() == "{" or self._peek().startswith(('"', "'")):
            return call(token, self._operand())
        return token if token.isdigit() else call("nil") if token == "nil" else call("variable", token)

    def _list(self, closing: str) -> tuple[Value, ...]:
        values: list[Value] = []
        while not self._accept(closing):
            if self._peek(1) == "=":
                values.append(self._take())
                self._take()
            values.append(self._expression())
            if self._peek() != closing:
                self._expect(",")
        return tuple(values)

    def _peek(self, ahead: int = 0) -> str:
        return self._tokens[self._at + ahead][0] if self._at + ahead < len(self._tokens) else ""

    def _take(self) -> str:
        if not (token := self._peek()):
            raise Untranslatable
        self._at += 1
        return token

    def _accept(self, token: str) -> bool:
        return self._peek() == token and bool(self._take())

    def _expect(self, token: str) -> None:
        if not self._accept(token):
            raise Untranslatable


def _string(token: str) -> str:
    if token[0] == "[":
        width = token.index("[", 1) + 1
        return token[width:-width].removeprefix("\n")

    def unescaped(match: re.Match[str]) -> str:
        if match[1].isdigit() and int(match[1]) < 128:
            return chr(int(match[1]))
        if match[1].isalnum() and match[1] not in _ESCAPES:
            raise Untranslatable
        return _ESCAPES.get(match[1], match[1])

    return re.sub(r"\\(\d{1,3}|.)", unescaped, token[1:-1], flags=re.DOTALL)
