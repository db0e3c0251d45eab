"""Takes secrets and personal data out of what comes in. docs/privacy.md says what it finds."""

import contextlib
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
_IDS |= {"action", "mode", "arm"}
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
        rf"""{_SECRET_NAME} *[:=] *([^\s"'\\&,;=]+=*)""",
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
_DEEPEST = 200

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
        self._any = _compiled("|".join(f"(?:{source})" for source, _ in sources) or "x")
        self._by_key = "secrets" in kinds

    def __bool__(self) -> bool:
        return bool(self._patterns)

    def apply(self, item: Struct) -> None:
        """Masks an event or a span in place."""
        if self._patterns:
            texts: list[str] = []
            # Most hold nothing to mask, and one search tells.
            if self._gather(item, texts, 0) or self._holds("\n".join(texts)):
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
        if text.lstrip()[:1] in ("{", "["):
            with contextlib.suppress(ValueError, RecursionError):
                value = msgspec.json.decode(text)
                if (masked := self._value(value, depth + 1)) != value:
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

    def _holds(self, text: str) -> bool:
        return self._any.search(text.encode(errors="replace")) is not None

    def _gather(self, value: Any, texts: list[str], depth: int) -> bool:
        """Says whether there is something that the texts alone would not show."""
        if isinstance(value, str):
            texts.append(value)
            return value.lstrip()[:1] in ("{", "[")
        if type(value) is int:
            texts += [str(value)] if value > 10**12 else []
            return False
        if isinstance(value, dict):
            if self._by_key and any(map(_SECRET_KEY.search, value)):
                return True
            texts += value
            value = list(value.values())
        elif isinstance(value, Struct):
            value = [getattr(value, name) for name in _open_fields(value)]
        if not isinstance(value, list):
            return False
        return depth > _DEEPEST or any(
            self._gather(one, texts, depth + 1) for one in value if one is not None
        )

    def _value(self, value: Any, depth: int) -> Any:
        if depth > _DEEPEST:
            return "*"
        if isinstance(value, str):
            return self.text(value, depth)
        if type(value) is int and value > 10**12:
            masked = self.text(digits := str(value))
            return value if masked == digits else masked[: len(digits) - 2]
        if isinstance(value, list):
            return [self._value(one, depth + 1) for one in value]
        if isinstance(value, dict):
            return dict(self._entries(value, depth + 1))
        if isinstance(value, Struct):
            for name in _open_fields(value):
                if isinstance(field := getattr(value, name), str | list | dict | Struct) or (
                    name in ("arguments", "result", "error")
                ):
                    setattr(value, name, self._value(field, depth + 1))
        return value

    def _entries(self, entries: dict[str, Any], depth: int) -> Iterator[tuple[str, Any]]:
        """Names that mask alike get a number, so that no entry is lost."""
        seen: dict[str, int] = {}
        for name, value in entries.items():
            if self._by_key and type(value) in (str, int) and _SECRET_KEY.search(name):
                text = value if isinstance(value, str) else str(value)[2:]  # room for quotes
                value = _mark(text.encode(errors="replace"), _MARKS["secrets"]).decode() or value
            if (masked := self.text(name, depth)) != name:
                count = seen[masked] = seen.get(masked, 0) + 1
                name = masked if count == 1 and masked not in entries else f"{masked}{count}"
            yield name, self._value(value, depth)

    def _replaced(self, data: bytes) -> bytes:
        if self._any.search(data) is None:
            return data
        for pattern, mark in self._patterns:
            pieces, done, group = [], 0, min(pattern.groups, 1)
            for match in pattern.finditer(data):
                start, end = match.span(group if match.start(group) >= 0 else 0)
                if mark != _MARKS["cards"] or _is_card(data[start:end]):
                    pieces += [data[done:start], _mark(data[start:end], mark)]
                    done = end
            data = b"".join([*pieces, data[done:]])
        return data


def _open_fields(item: Struct) -> Iterator[str]:
    return (name for name in item.__struct_fields__ if name not in _IDS and name != "otel_span")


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
