"""Takes secrets and personal data out of what comes in: docs/reference/privacy.md."""

import contextlib
import functools
import re
from collections.abc import Collection, Iterable, Iterator
from typing import Any, Literal, get_args

import msgspec
import re2
from msgspec import Struct

from forewarn.schemas.runs import Run

Kind = Literal["secrets", "emails", "cards"]
KINDS: tuple[Kind, ...] = get_args(Kind)

_IDS = {"fleet", "run_id", "parent_run_id", "subject", "group", "alarm_id", "by"}
_IDS |= {"trace_id", "span_id", "parent", "phase", "role", "kind", "status", "state"}
_IDS |= {"action", "mode", "arm", "otel_span"}
"""The fields that records are found or read by."""

_SECRET_NAME = (
    r"(?i:passw(?:or)?d|passphrase|secret|(?:api|access|secret|private)[_-]?key"
    r"|(?:access|auth|api|refresh|session|bearer|github|gh|npm|bot|slack)[_-]?token)"
)
_QUOTE = r"""\\*["']"""
# Where a pattern has a group, that alone is masked.
_PATTERNS: dict[Kind, tuple[str, ...]] = {
    "secrets": (
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----(?s:.*?)(?:-----END [A-Z ]*PRIVATE KEY-----|\z)",
        r"(?:\b|\\[nrt])((?:sk-|[sr]k_(?:live|test)_|gh[pousr]_|github_pat_|glpat-|xox[abeprs]-"
        r"|hf_|npm_|pypi-|AIza|fw_)[\w-]{16,})",
        r"(?:AKIA|ASIA)[0-9A-Z]{16}",
        r"eyJ[\w-]{8,}\.eyJ[\w-]{8,}\.[\w-]*",
        r"(?i:bearer) +([\w.~+/-]{16,}=*)",
        rf"(?i:authorization)(?:{_QUOTE})?: *(?:{_QUOTE})?(?i:basic|bearer|token) +([\w.~+/-]+=*)",
        r"""://[^\s:/@"']*:([^\s/"']+)@""",
        rf"""{_SECRET_NAME}(?:{_QUOTE})? *[:=] *{_QUOTE}([^"'\n]*[^"'\n\\]){_QUOTE}""",
        rf"""{_SECRET_NAME} *[:=] *([^\s"'\\&,;=<|]+=*)""",
    ),
    "emails": (r"[\pL\pN._%+-]+(?:@|%40)[\pL\pN-]+(?:\.[\pL\pN-]+)*\.\pL{2,}",),
    "cards": (
        r"(?:^|[^\w.-]|\D[.-]|\\[nrt])([2-6]\d{12,18}|[2-6]\d{3}(?:[ -]\d{4}){3}"
        r"|3\d{3}[ -]\d{6}[ -]\d{4,5})\b",
    ),
}
_MARKS = {"secrets": b"[secret]", "emails": b"[email]", "cards": b"[card]"}
_OWN_MARK = b"[masked]"
_MARKED = re.compile(rb"\[(?:secret|email|card|masked)\]|\*+")
_SECRET_KEY = re.compile(rf"(?:{_SECRET_NAME}|(?i:authorization|^token|cookie))\Z")
_ENDS = {rb"\A": b"^", rb"\z": b"$"}
_DEEPEST = 200
_LONG_NUMBER = 10**12

_OPTIONS = re2.Options()
_OPTIONS.log_errors = False
_OPTIONS.max_mem = 64 * 2**20


class Mask:
    """What it gives is never longer than what it got, and masking that again changes nothing.

    RE2 takes time in proportion to the text, whatever the pattern.
    """

    def __init__(self, kinds: Collection[Kind] = (), patterns: Collection[str] = ()) -> None:
        """Raises ValueError for a pattern that does not compile."""
        sources = [(p, _MARKS[kind]) for kind in KINDS if kind in kinds for p in _PATTERNS[kind]]
        sources += [(pattern, _OWN_MARK) for pattern in patterns]
        self._patterns = [(_compiled(source), mark) for source, mark in sources]
        self._any = re2.Set.SearchSet(_OPTIONS)
        for pattern, _ in self._patterns:
            # Texts are searched together, a line each, so a text's ends count as a line's.
            self._any.Add(re.sub(rb"\\.", lambda m: _ENDS.get(m[0], m[0]), pattern.pattern))
        try:
            self._any.Compile()
        except re2.error:
            raise ValueError("the patterns to mask are too large together") from None
        self._by_key = "secrets" in kinds

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def apply(self, item: Struct) -> None:
        """Masks an event or a span in place."""
        if self._patterns and self._may_hold(item):
            self._value(item, 0)

    def runs(self, runs: Iterable[Run]) -> Iterator[Run]:
        for run in runs:
            for event in run.events() if self._patterns else ():
                self.apply(event)
            yield run

    def text(self, text: str, depth: int = 0) -> str:
        """JSON in a text stays JSON."""
        if not self._patterns:
            return text
        if (value := _json_in(text)) and (masked := self._value(value, depth + 1)) != value:
            written = msgspec.json.encode(masked).decode()
            text = written if len(written) <= len(text) else text
        return self._replaced(text.encode(errors="replace")).decode(errors="replace")

    def raw(self, data: bytes) -> bytes:
        """For what could not be read as events, and so may be anything."""
        if not self._patterns:
            return data
        lines = []
        for line in self._replaced(data).split(b"\n"):
            with contextlib.suppress(UnicodeError):
                line = self.text(line.decode()).encode()
            lines.append(line)
        return b"\n".join(lines)

    def _may_hold(self, item: Struct) -> bool:
        """Most events hold nothing to mask, and one search of all their texts tells."""
        texts: list[str] = []
        values: list[Any] = [item]
        for value in values:  # which grows meanwhile
            if type(value) is str:
                texts.append(value)
                if value[:1] in "{[ \t\r\n" and (inner := _json_in(value)):
                    values.append(inner)
            elif type(value) is dict:
                if self._by_key and any(map(_is_secret_name, value)):
                    return True
                values += value
                values += value.values()
            elif type(value) is list:
                values += value
            elif type(value) is int:
                texts += [str(value)] if value > _LONG_NUMBER else []
            elif isinstance(value, Struct):
                values += filter(None, map(value.__getattribute__, _open_fields(type(value))))
        return bool(self._any.Match("\n".join(texts).encode(errors="replace")))

    def _value(self, value: Any, depth: int) -> Any:
        if depth > _DEEPEST:
            return "*"
        if isinstance(value, str):
            return self.text(value, depth)
        if type(value) is int and value > _LONG_NUMBER:
            masked = self.text(digits := str(value))
            return value if masked == digits else masked[: len(digits) - 2]
        if isinstance(value, list):
            return [self._value(one, depth + 1) for one in value]
        if isinstance(value, dict):
            return dict(self._entries(value, depth + 1))
        if isinstance(value, Struct):
            for name in _open_fields(type(value)):
                if isinstance(field := getattr(value, name), str | list | dict | Struct) or (
                    name in ("arguments", "result", "error")
                ):
                    setattr(value, name, self._value(field, depth + 1))
        return value

    def _entries(self, entries: dict[str, Any], depth: int) -> Iterator[tuple[str, Any]]:
        """Names that mask alike get a number, so that no entry is lost."""
        seen: dict[str, int] = {}
        for name, value in entries.items():
            if self._by_key and type(value) in (str, int) and _is_secret_name(name):
                text = value if isinstance(value, str) else str(value)[2:]  # room for quotes
                value = _mark(text.encode(errors="replace"), _MARKS["secrets"]).decode() or value
            if (masked := self.text(name, depth)) != name:
                count = seen[masked] = seen.get(masked, 0) + 1
                name = masked if count == 1 and masked not in entries else f"{masked}{count}"
            yield name, self._value(value, depth)

    def _replaced(self, data: bytes) -> bytes:
        for pattern, mark in (self._patterns[n] for n in sorted(self._any.Match(data) or ())):
            pieces, done, group = [], 0, min(pattern.groups, 1)
            for match in pattern.finditer(data):
                start, end = match.span(group if match.start(group) >= 0 else 0)
                if mark != _MARKS["cards"] or _is_card(data[start:end]):
                    pieces += [data[done:start], _mark(data[start:end], mark)]
                    done = end
            data = b"".join([*pieces, data[done:]])
        return data


@functools.cache
def _open_fields(kind: type[Struct]) -> list[str]:
    return [name for name in kind.__struct_fields__ if name not in _IDS]


def _is_secret_name(name: str) -> bool:
    return _ends_in_secret(name[-24:].lower())


@functools.lru_cache(10_000)
def _ends_in_secret(ending: str) -> bool:
    return _SECRET_KEY.search(ending) is not None


def _json_in(text: str) -> Any:
    if text.lstrip()[:1] in ("{", "["):
        with contextlib.suppress(ValueError, RecursionError):
            return msgspec.json.decode(text)
    return None


def _mark(found: bytes, mark: bytes) -> bytes:
    if _MARKED.fullmatch(found):
        return found
    length = len(found.decode(errors="replace"))
    return mark if len(mark) <= length else b"*" * length


def _is_card(found: bytes) -> bool:
    """Luhn's check."""
    digits = [byte - 48 for byte in reversed(found) if byte >= 48]
    return (sum(digits[::2]) + sum(sum(divmod(2 * d, 10)) for d in digits[1::2])) % 10 == 0


def _compiled(pattern: str) -> Any:
    try:
        return re2.compile(f"(?m){pattern}".encode(), _OPTIONS)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(f"a pattern to mask does not compile as RE2: {cause}") from None


NO_MASK = Mask()
