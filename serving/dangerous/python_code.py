"""What a program's source runs: Python by its syntax tree, other languages by their calls."""

import ast
import re
import shlex
import warnings
from collections.abc import Iterator

from forewarn.serving.dangerous.scope import TOO_COSTLY, Code, Danger, Scope, names

_UNKNOWN = "$UNKNOWN"
_LONGEST_VALUE = 100_000
_RUNS = names(
    "system popen Popen run call check_call check_output getoutput getstatusoutput "
    "create_subprocess_shell exec_command"
)
_QUERIES = names("execute executescript exec_driver_sql sql query")
_SAME_VALUE = names("Path PosixPath str expanduser expandvars abspath realpath resolve text split")
_CALL = re.compile(
    r"\b(?:(?P<shell>system|popen|run|call|check_call|check_output|exec|execSync|shell_exec)"
    r"|(?P<sql>execute|executescript|query)|rmtree|rmSync|rm_rf)"
    r"[( ]\s{0,20}[rf]?(?P<quote>[\"'`])(?P<text>(?:(?!(?P=quote))[^\n]){0,2000}+)"
)
_TOKEN = re.compile(r"#[^\n]*+|\"[^\"\n]*+\"|'[^'\n]*+'|\w++|\S")

Call = tuple[Code, str]
"""What is run, and the source that runs it."""


def calls_in_text(text: str, scope: Scope) -> Iterator[Call]:
    """Calls with a literal first argument, where there is no syntax tree."""
    scope.budget.spend(len(text) // 32)
    for call in _CALL.finditer(text):
        given = call["text"]
        if call["sql"]:
            yield Code("sql", given), given
        elif call["shell"]:
            yield Code("shell", given), given
        else:
            yield _removal(given), call[0] + call["quote"] + ")"


def parse_python(text: str, scope: Scope) -> ast.Module | None:
    """None for what is not Python."""
    tokens = len(text) // 4 if len(text) < 20_000 else len(_TOKEN.findall(text))
    if tokens > scope.budget.work:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            tree = ast.parse(text.strip())
    except (SyntaxError, ValueError):
        return None
    except (RecursionError, MemoryError):
        raise Danger(TOO_COSTLY) from None
    scope.budget.spend(tokens // 2)
    return tree


def calls_in_tree(tree: ast.Module, scope: Scope) -> Iterator[Call]:
    known: dict[str, str] = {}
    nodes = [n for n in ast.walk(tree) if isinstance(n, ast.Call | ast.Assign | ast.For)]
    for node in sorted(nodes, key=lambda node: (node.lineno, node.col_offset)):
        if isinstance(node, ast.Assign):
            if isinstance(node.targets[0], ast.Name):
                known[node.targets[0].id] = value = _value(node.value, known)
                scope.budget.spend(len(value) // 100)
        elif isinstance(node, ast.For):
            if isinstance(node.target, ast.Name) and isinstance(node.iter, ast.List | ast.Tuple):
                values = [_value(item, known) for item in node.iter.elts]
                known[node.target.id] = "{" + ",".join(values) + ",}"
        elif code := _code(node, known):
            yield code, ast.unparse(node)


def _code(call: ast.Call, known: dict[str, str]) -> Code | None:
    name = _name(call.func)
    given = {keyword.arg: keyword.value for keyword in call.keywords}
    first = call.args[0] if call.args else given.get("args") or given.get("path")
    if first is None:
        return None
    if name in _RUNS:
        move = f"cd {shlex.quote(_value(given['cwd'], known))}\n" if "cwd" in given else ""
        return Code("shell", move + _value(first, known))
    if name in _QUERIES:
        return Code("sql", _value(first, known))
    if name == "chdir":
        return Code("shell", f"cd {shlex.quote(_value(first, known))}")
    return _removal(_value(first, known)) if name == "rmtree" else None


def _removal(path: str) -> Code:
    return Code("shell", f"rm -r {shlex.quote(path)}")


def _name(node: ast.expr) -> str:
    return node.attr if isinstance(node, ast.Attribute) else getattr(node, "id", "")


def _value(node: ast.expr, known: dict[str, str]) -> str:
    """A string, a path or an argument list, as a shell would be given it."""
    match node:
        case ast.Constant(value=str(text)):
            return text
        case ast.Name(id=name):
            return known.get(name, _UNKNOWN)
        case ast.List(elts=items) | ast.Tuple(elts=items):
            return _joined(" ", [shlex.quote(_value(item, known)) for item in items])
        case ast.JoinedStr(values=parts):
            return _joined("", [_value(part, known) for part in parts])
        case ast.FormattedValue(value=inner):
            return _value(inner, known)
        case ast.BinOp(left=left, op=ast.Add() | ast.Div() as operator, right=right):
            between = "/" if isinstance(operator, ast.Div) else ""
            return _joined(between, [_value(left, known), _value(right, known)])
        case ast.Subscript(value=owner, slice=key) if _name(owner) == "environ":
            return _variable(_value(key, known))
        case ast.Call():
            return _result(node, known)
    return _UNKNOWN


def _result(call: ast.Call, known: dict[str, str]) -> str:
    name = _name(call.func)
    if name == "home":
        return "~"
    if name in ("getenv", "get") and call.args:
        return _variable(_value(call.args[0], known))
    if name == "joinpath" and isinstance(call.func, ast.Attribute):
        return _joined("/", [_value(part, known) for part in (call.func.value, *call.args)])
    if name in _SAME_VALUE or name == "join":
        if call.args:
            return _joined("/", [_value(part, known) for part in call.args])
        if isinstance(call.func, ast.Attribute):
            return _value(call.func.value, known)
    return _UNKNOWN


def _variable(name: str) -> str:
    return "~" if name in ("HOME", "USERPROFILE") else _UNKNOWN


def _joined(between: str, parts: list[str]) -> str:
    if sum(map(len, parts)) > _LONGEST_VALUE:
        raise Danger(TOO_COSTLY)
    return between.join(parts)
