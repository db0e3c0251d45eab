"""Compiles a rule's CEL, and knows which variables it reads."""

import functools
import re
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_lists, ext_math, ext_strings
from google.protobuf import descriptor_pb2, descriptor_pool, struct_pb2

from forewarn.schemas.events import as_json, as_text
from forewarn.serving.policy import facts

_STATUS = re.compile(r"^[A-Z_]+: (?:ERROR: <input>:)?| \[[A-Z_]+\]$| \(in container ''\)")
_TOKEN = re.compile(
    r"""(?P<skip>//[^\n]*|[bB]?[rR][bB]?(?P<raw>"{3}|'{3}|"|').*?(?P=raw)"""
    r"""|[bB]?(?P<quote>"{3}|'{3}|"|')(?:\\.|.)*?(?P=quote))"""
    r"|(?P<inside>\bin\s+)?(?P<path>(?:\.\s*)?[A-Za-z_]\w*(?:\s*\.\s*[A-Za-z_]\w*)*)",
    re.DOTALL,
)
_TEXT_METHOD = re.compile(
    r"contains|matches|(?:starts|ends)With|(?:low|upp)erAscii|split|trim|(?:lastI|i)ndexOf"
    r"|substring|replace|charAt"
)
_AS_GIVEN = ("size", "json", "text", "reverse", "format", "quote")
_TOOL_TEST = re.compile(
    r"""\btool\s*(?:[!=]=\s*("[^"]*"|'[^']*')|in\s*(\[[^]]*]))"""
    r"""|("[^"]*"|'[^']*')\s*[!=]=\s*(?:\w+\.)?tool\b"""
)
_NAME = re.compile(r"""["']([^"']+)["']""")
_LITERAL = re.compile(
    r"""\s*(?:==\s*|in\s*\[\s*)(?:(?P<asBool>true|false)\b|(?P<asNumber>-?\d)"""
    r"""|["'](?P<asText>true|false|-?[\d.]+)["'])"""
)
_BY_FIELDS = re.compile(r"\s*(?:\[|[!=]=\s*[\[{])")


class Failed(NamedTuple):
    """Stands for the value of a condition that is neither true nor false."""

    cause: str


class Condition:
    def __init__(self, source: str) -> None:
        """Raises ValueError for one that does not compile."""
        try:
            if _environment(strict=True).compile(source).return_type() not in _TRUTHS:
                raise ValueError("it must be true or false")
            self._expression = _environment(strict=False).compile(_TOKEN.sub(_spelt_out, source))
        except RuntimeError as error:
            raise ValueError(_STATUS.sub("", str(error).splitlines()[0])) from None
        paths = ["".join(t["path"].split()) for t in _TOKEN.finditer(source) if t["path"]]
        firsts = {".".join(path.split(".")[:n]) for path in paths for n in (1, 2)}
        self.reads = frozenset(firsts & {"tags", *facts.STEP, *facts.OF_THE_RUN})
        named = {name for path in paths for name in path.split(".")[1:]}
        self.past_fields = facts.STEP & {"step", *named} if "past" in self.reads else frozenset()
        self.tools = {
            name for test in _TOOL_TEST.finditer(source) for name in _NAME.findall(test[0])
        }
        """Those that it compares a step's `tool` with."""

    def value(self, variables: Any) -> bool | Failed:
        """`variables` come from `activation`. One that is left out fails only where it matters."""
        try:
            value = self._expression.eval(variables)
            if value.type() == cel.Type.BOOL:
                return bool(value.value())
            said = str(value.value())
            cause = said if value.type() == cel.Type.ERROR else f"{said} is not true or false"
        except (RuntimeError, TypeError, ValueError) as error:
            cause = str(error)
        return Failed(_STATUS.sub("", cause))


compiled = functools.lru_cache(maxsize=10_000)(Condition)


def activation(variables: Mapping[str, Any]) -> Any:
    """The library converts each value once, when a condition first reads it."""
    return _environment(strict=False).Activation(variables)


def _spelt_out(token: re.Match[str]) -> str:
    """A result is JSON where its fields are read, and text where a text's method is called.

    An argument that is compared with a literal must have its type, since CEL would only say that
    `"true" == true` is false.
    """
    if not token["path"]:
        return token[0]
    names, after = token["path"].split("."), token.string[token.end() :]
    for at, name in enumerate(map(str.strip, names)):
        if name not in ("result", "arguments"):
            continue
        member = names[at + 1].strip() if at + 1 < len(names) else ""
        method = member if at + 2 == len(names) and after.lstrip().startswith("(") else ""
        by_fields = member or token["inside"] or _BY_FIELDS.match(after)
        if _TEXT_METHOD.fullmatch(method):
            names[at] += ".text()"
        elif name == "result" and by_fields and method not in _AS_GIVEN:
            names[at] += ".json()"
        elif name == "arguments" and not at and member and (literal := _LITERAL.match(after)):
            names[-1] += f".{literal.lastgroup}()"
        break
    return (token["inside"] or "") + ".".join(names)


_TRUTHS = (cel.Type.BOOL, cel.Type.DYN)


@functools.cache
def _environment(*, strict: bool) -> Any:
    """The strict one knows the fields of a step in `past`, and so refuses one that is misspelt."""
    kind, dyn = cel.Type, cel.Type.DYN
    variables = {
        **dict.fromkeys((*facts.STEP_TEXTS, *facts.START), kind.STRING),
        **dict.fromkeys(facts.STEP_COUNTS, kind.INT),
        **dict.fromkeys((*facts.STEP_VALUES, *facts.TOTALS), dyn),
        "tags": kind.Map(kind.STRING, kind.STRING),
        "past": kind.List(kind("forewarn.Step") if strict else dyn),
    }
    return cel.NewEnv(
        descriptor_pool=_step_type(),
        variables=variables,
        functions=[
            _method("json", lambda value: facts.for_cel(as_json(value)), dyn),
            _method("text", as_text, kind.STRING),
            _method("asBool", _same, dyn, [kind.BOOL, kind.NULL]),
            _method("asNumber", _same, dyn, [kind.INT, kind.DOUBLE, kind.NULL]),
            _method("asText", _same, dyn, [kind.STRING, kind.NULL]),
            cel.FunctionDecl("sum", [cel.Overload("sum", dyn, [kind.List(dyn)], True, _sum)]),
        ],
        extensions=[
            ext_strings.ExtStrings(),
            ext_bindings.ExtBindings(),
            ext_lists.ExtLists(),
            ext_math.ExtMath(),
        ],
    )


def _method(name: str, function: Callable[[Any], Any], gives: Any, kinds: Any = None) -> Any:
    """By default of any JSON value. The library finds an overload only by a value's own type."""
    kind = cel.Type
    scalars = [kind.STRING, kind.INT, kind.DOUBLE, kind.BOOL, kind.NULL]
    kinds = kinds or [*scalars, kind.List(kind.DYN), kind.Map(kind.DYN, kind.DYN)]
    overloads = [
        cel.Overload(f"{name}_{n}", gives, [k], True, function) for n, k in enumerate(kinds)
    ]
    return cel.FunctionDecl(name, overloads)


def _same(value: Any) -> Any:
    return value


def _sum(numbers: list[Any]) -> Any:
    return facts.for_cel(sum(numbers))


@functools.cache
def _step_type() -> descriptor_pool.DescriptorPool:
    file = descriptor_pb2.FileDescriptorProto(
        name="forewarn/step.proto", package="forewarn", dependency=[struct_pb2.DESCRIPTOR.name]
    )
    step, field = file.message_type.add(name="Step"), descriptor_pb2.FieldDescriptorProto
    for number, name in enumerate(sorted(facts.STEP), 1):
        if name in facts.STEP_VALUES:
            step.field.add(name=name, number=number, type_name=".google.protobuf.Value")
        else:
            scalar = field.TYPE_INT64 if name in facts.STEP_COUNTS else field.TYPE_STRING
            step.field.add(name=name, number=number, type=scalar)
    pool: descriptor_pool.DescriptorPool = descriptor_pool.Default()
    pool.Add(file)
    return pool
