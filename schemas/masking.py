"""Takes secrets and personal data out of events and texts: docs/reference/privacy.md."""

import contextlib
import copy
import functools
import hashlib
import itertools
import re
from collections.abc import Collection, Iterator
from typing import Any, TypeVar

import msgspec
import re2
from msgspec import Struct

from forewarn.schemas import limits
from forewarn.schemas.sensitive import (
    KINDS,
    PATTERNS,
    SIGNS_OF_SECRETS,
    Kind,
    as_line,
    cards_in,
    is_reference,
    is_secret_entry,
    is_secret_pair,
    program_of,
)
from forewarn.schemas.spans import Span
from forewarn.schemas.tools import Tool
from forewarn.schemas.usage import USAGE

_T = TypeVar("_T")

_NAMES = {"fleet", "run_id", "parent_run_id", "subject", "group", "alarm_id", "by"}
_IDS = _NAMES | {"trace_id", "parent", "phase", "role", "kind", "status", "state"}
_IDS |= {"action", "mode", "arm", "otel_span"}
"""The fields that records are found or read by."""

_MARKS = {"secrets": b"[secret]", "emails": b"[email]", "cards": b"[card]"}
_MARKED = re.compile(rb"\[(?:secret|email|card|masked)\](?:#[0-9a-f]{4})?|\*+")
_FINGERPRINTED = 16
"""A shorter secret may be a password, which its fingerprint would help to guess."""
_WORD = re.compile(r"\w{4,}")
_SHORTEST, _TELLING = 4, 8
_PLAIN = re.compile(rb"[A-Za-z_ .-]*").fullmatch
"""Such a password as `postgres` is also a word, which its other uses should keep."""
_MOST_VALUES, _LONGEST_VALUE = 50, 500
_ENDS = {rb"\A": b"^", rb"\z": b"$"}
_DEEPEST = 200
_PASSES = 4
_SAMPLES = {"default", "const", "enum", "example", "examples"}
"""The keywords under which a JSON Schema holds values."""
_LONG_NUMBER = 10**12

_encode = msgspec.json.Encoder().encode
_OPTIONS = re2.Options()
_OPTIONS.log_errors = False
_OPTIONS.max_mem = 64 * 2**20


class Mask:
    """What it gives is never longer than what it got, and masking that again changes nothing.

    RE2 takes time in proportion to the text, whatever the pattern.
    """

    _own_mark = b"[masked]"

    def __init__(self, kinds: Collection[Kind] = (), patterns: Collection[str] = ()) -> None:
        """Raises ValueError for a pattern that does not compile."""
        sources = [(p, _MARKS[kind]) for kind in KINDS if kind in kinds for p in PATTERNS[kind]]
        sources += [(pattern, self._own_mark) for pattern in patterns]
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

    def of(self, item: _T) -> _T:
        """An event, a span or a JSON value: a masked copy, or itself if it holds nothing."""
        if self._patterns and self._may_hold(item):
            masked: _T = self._value(item, 0)
            if masked != item:
                return self._without_echoes(item, masked) if self._by_key else masked
        return item

    def text(self, text: str, depth: int = 0) -> str:
        """JSON in a text stays JSON."""
        if not self._patterns:
            return text
        if (value := _json_in(text)) and (masked := self._value(value, depth + 1)) != value:
            written = msgspec.json.encode(masked).decode()
            text = written if len(written) <= len(text) else text
        return self._replaced(text.encode(errors="replace")).decode(errors="replace")

    def raw(self, data: bytes) -> bytes:
        """For a refused record, which may be anything. What is JSON keeps its events' ids."""
        if not self._patterns:
            return data
        lines = [data] if _json_in(data) else data.split(b"\n")
        parts: list[bytes] = []
        for is_json, group in itertools.groupby(lines, lambda line: bool(_json_in(line))):
            some = list(group)
            parts += map(self._events, some) if is_json else [self._replaced(b"\n".join(some))]
        return b"\n".join(parts)

    def _without_echoes(self, item: _T, masked: _T) -> _T:
        """A tool's error may repeat a password without its name."""
        with contextlib.suppress(UnicodeError, RecursionError):  # no event is like that
            left = _encode(masked)
            echoed = [one for one in _taken(_encode(item), left) if one in left]
            if echoed := [one for one in echoed if len(one) >= _TELLING and not _PLAIN(one)]:
                return _Values(echoed).of(masked)
        return masked

    def _events(self, data: bytes) -> bytes:
        def masked(event: Any) -> Any:
            if not isinstance(event, dict):
                return self._value(event, 0)
            names = {name: event[name] for name in _NAMES & event.keys() if _is_id(event[name])}
            return self._value(event, 0) | names

        value = _json_in(data)
        clean = list(map(masked, value)) if isinstance(value, list) else masked(value)
        # A key that is there twice hides its first value from the parser.
        untouched = clean == value and not self._any.Match(data)
        return data if untouched else msgspec.json.encode(clean)

    def _may_hold(self, item: Any) -> bool:
        """Most events hold nothing to mask, and one search of all their texts tells."""
        texts: list[str] = []
        values: list[Any] = [item]
        for value in values:  # which grows meanwhile
            if type(value) is str:
                texts.append(value)
                if value[:1] in "{[ \t\r\n" and (inner := _json_in(value)):
                    values.append(inner)
            elif type(value) is dict:
                if self._by_key and (
                    any(map(is_secret_entry, value, value.values())) or is_secret_pair(value)
                ):
                    return True
                values += value
                values += value.values()
                if type(words := value.get("args")) is list:
                    texts.append(as_line(words, program_of(value)))
            elif type(value) is list:
                values += value
                texts.append(as_line(value))
            elif type(value) is int:
                texts += [str(value)] if value > _LONG_NUMBER else []
            elif isinstance(value, Struct):
                values += filter(None, map(value.__getattribute__, _open_fields(type(value))))
        return bool(self._any.Match("\n".join(texts).encode(errors="replace")))

    def _value(self, value: Any, depth: int, in_schema: bool = False) -> Any:
        if depth > _DEEPEST:
            return "*"
        if isinstance(value, str):
            return self.text(value, depth)
        if type(value) is int and value > _LONG_NUMBER:
            masked = self.text(digits := str(value))
            return value if masked == digits else masked[: len(digits) - 2]
        if isinstance(value, list):
            return [self._value(one, depth + 1, in_schema) for one in self._together(value)]
        if isinstance(value, dict):
            return dict(self._entries(value, depth + 1, in_schema))
        if isinstance(value, Struct):
            kind, value = type(value), copy.copy(value)
            for name in _open_fields(kind):
                if isinstance(field := getattr(value, name), str | list | dict | Struct) or (
                    name in ("arguments", "result", "error")
                ):
                    setattr(value, name, self._value(field, depth + 1, kind is Tool))
        return value

    def _together(self, words: list[Any], program: Any = None) -> list[Any]:
        """Without the secrets that only their neighbours show, as in `["--password", "…"]`."""
        line = as_line(words, program).encode(errors="replace") if self._by_key else b""
        found = _taken(line, self._replaced(line)) if line else []
        return _Values(found).of(words) if found else words

    def _entries(
        self, entries: dict[str, Any], depth: int, in_schema: bool
    ) -> Iterator[tuple[str, Any]]:
        """Names that mask alike get a number, so that no entry is lost."""
        seen: dict[str, int] = {}
        for name, value in entries.items():
            if self._by_key and (
                is_secret_entry(name, value)
                or (name in ("value", "Value") and is_secret_pair(entries))
            ):
                is_schema = in_schema and isinstance(value, dict)
                value = (_without_samples if is_schema else _hidden)(value, depth)
            if name == "args" and isinstance(value, list):
                value = self._together(value, program_of(entries))
            if (masked := self.text(name, depth)) != name:
                count = seen[masked] = seen.get(masked, 0) + 1
                name = masked if count == 1 and masked not in entries else f"{masked}{count}"
            yield name, self._value(value, depth, in_schema and name not in _SAMPLES)

    def _replaced(self, data: bytes) -> bytes:
        """A mark may join its neighbours into another match, so it goes on until none does."""
        for _ in range(_PASSES):
            if data == (data := self._one_pass(data)):
                break
        return data

    def _one_pass(self, data: bytes) -> bytes:
        for pattern, mark in (self._patterns[n] for n in sorted(self._any.Match(data) or ())):
            pieces, done = [], 0
            for start, end in (cards_in if mark == _MARKS["cards"] else _matches)(pattern, data):
                found = data[start:end]
                if mark != _MARKS["secrets"] or not is_reference(found, data[start - 1 : start]):
                    pieces += [data[done:start], _mark(found, mark)]
                    done = end
            data = b"".join([*pieces, data[done:]])
        return data


class _Secrets(Mask):
    """It looks at every step, and so has a quicker way to tell that one holds nothing."""

    def __init__(self) -> None:
        super().__init__(["secrets"])
        self._signs = re2.Set.SearchSet(_OPTIONS)
        for sign in SIGNS_OF_SECRETS:
            self._signs.Add(sign)
        self._signs.Compile()

    def _may_hold(self, item: Any) -> bool:
        try:
            has_sign = self._signs.Match(_encode(item)) is not None
        except (UnicodeError, RecursionError):  # no event is like that
            has_sign = True
        return has_sign and super()._may_hold(item)


class _Values(Mask):
    """Secrets that are known by their very text, as it is or as JSON has it."""

    _own_mark = _MARKS["secrets"]

    def __init__(self, found: list[bytes]) -> None:
        texts = {one.decode(errors="replace") for one in found[:_MOST_VALUES]}
        texts |= {plain[0] for text in texts if (plain := _json_in(f'["{text}"]'))}
        super().__init__(
            patterns=[re2.escape(t) for t in sorted(texts, key=lambda t: (-len(t), t))]
        )


def _taken(sent: bytes, masked: bytes) -> list[bytes]:
    """What stood where the marks are."""
    first, *pieces = _MARKED.split(masked)
    found, at = [], len(first)
    for piece in pieces:
        if (end := sent.find(piece, at + 1) if piece else len(sent)) >= 0:
            found.append(sent[at:end])
            at = end + len(piece)
    return [
        one
        for one in found
        if _SHORTEST <= len(one) <= _LONGEST_VALUE and not _MARKED.fullmatch(one)
    ]


def without_secrets(text: str, sent: bytes, masked: bytes) -> str:
    """For a text that may quote any part of what was `sent`, where a cut can hide a secret's shape.

    It loses each value, and each word, that the `masked` form of that has lost.
    """

    def shown(word: re.Match[str]) -> str:
        found = word[0].encode(errors="replace")
        return "[secret]" if found in sent and found not in masked else word[0]

    if sent == masked:
        return SECRETS.text(text)
    if found := _taken(sent, masked):
        text = _Values(found).text(text)
    return _WORD.sub(shown, SECRETS.text(text))


@functools.cache
def _open_fields(kind: type[Struct]) -> list[str]:
    kept = _IDS | {"id"} if kind is Span else _IDS
    return [name for name in kind.__struct_fields__ if name not in kept and name not in USAGE]


def _is_id(value: Any) -> bool:
    return isinstance(value, str) and len(value) <= limits.NAME_CHARACTERS


def _matches(pattern: Any, data: bytes) -> Iterator[tuple[int, int]]:
    group = min(pattern.groups, 1)
    return (m.span(group if m.start(group) >= 0 else 0) for m in pattern.finditer(data))


def _hidden(value: Any, depth: int) -> Any:
    """All that stands under a secret's name."""
    if type(value) in (str, int):
        text = value if isinstance(value, str) else str(value)[2:]  # room for quotes
        return _mark(text.encode(errors="replace"), _MARKS["secrets"]).decode() or value
    if isinstance(value, list) and depth <= _DEEPEST:
        return [_hidden(one, depth + 1) for one in value]
    if isinstance(value, dict) and depth <= _DEEPEST:
        return {name: _hidden(one, depth + 1) for name, one in value.items()}
    return value


def _without_samples(schema: Any, depth: int) -> Any:
    """The schema of a secret argument is no secret, and calls are checked against it."""
    if isinstance(schema, list) and depth <= _DEEPEST:
        return [_without_samples(one, depth + 1) for one in schema]
    if isinstance(schema, dict) and depth <= _DEEPEST:
        return {
            name: (_hidden if name in _SAMPLES else _without_samples)(one, depth + 1)
            for name, one in schema.items()
        }
    return schema


def _json_in(text: str | bytes) -> Any:
    if text.lstrip()[:1] in ("{", "[", b"{", b"["):
        with contextlib.suppress(ValueError, RecursionError):
            return msgspec.json.decode(text)
    return None


def _mark(found: bytes, mark: bytes) -> bytes:
    if _MARKED.fullmatch(found):
        return found
    length = len(found.decode(errors="replace"))
    if mark == _MARKS["secrets"] and length >= _FINGERPRINTED:
        return mark + b"#" + hashlib.sha256(found).hexdigest()[:4].encode()
    return mark if len(mark) <= length else b"*" * length


def _compiled(pattern: str) -> Any:
    try:
        return re2.compile(f"(?m){pattern}".encode(), _OPTIONS)
    except re2.error as error:
        cause = error.args[0].decode(errors="replace")
        raise ValueError(f"a pattern to mask does not compile as RE2: {cause}") from None


NO_MASK = Mask()
SECRETS: Mask = _Secrets()
"""For all that leaves the log of steps."""
