"""The check `invented-id`: a call names a thing that nothing in the run has mentioned."""

import re
from functools import lru_cache
from itertools import filterfalse
from typing import Any

from forewarn.schemas.events import Step
from forewarn.serving.checks.names import Hit
from forewarn.serving.checks.results import WORD_BYTES
from forewarn.serving.identifiers import name_parts
from forewarn.serving.quotes import about, excerpt, quote_step

KNOWN_BYTES = 256 * 2**10
"""Past this many bytes of words with digits, the check rests for the remainder of the run."""
SHORTEST_ID = 5

_ALL_BUT_MARKS = bytes(b if b in b"0123456789@" else ord("a") for b in range(256))
_DEPTH = 4
_ITEMS = 100
_ID_KEY = re.compile(r"(?:^|[_-])(?i:ids?|uuid)$|[a-z](?:Ids?|ID)$")
_ADDRESS_KEY = re.compile(r"(?:^|[_-])(?i:e?mails?|recipients?|to|cc)$|[a-z]Email$")
# The caller is meant to make these up.
_OWN_KEY = re.compile(r"request|idempot|correlat|trace|client|nonce|session|thread|call|use", re.I)
_MAKES = re.compile(
    r"\b(?:create|add|new|insert|register|write|make|put|start|trigger|launch|todo)\b"
    r"(?P<thing>.*?)(?:\b(?:to|for|in|on|from)\b|$)"
)
_ONE_WORD = re.compile(rf"[\w#@.+:-]{{{SHORTEST_ID},}}", re.ASCII)


def id_parts(text: bytes) -> set[bytes]:
    """Its words that have a digit or an `@`."""
    return {*filterfalse(bytes.isalpha, text.translate(WORD_BYTES).split())}


class Known:
    """The `id_parts` of the run so far. An id is known if each of its own is."""

    __slots__ = ("_text",)

    def __init__(self) -> None:
        self._text: bytearray | None = bytearray()

    def learn(self, text: bytes) -> None:
        if self._text is None:
            return
        if len(text) > KNOWN_BYTES or text.find(b" cut]") >= 0:
            self._text = None
        elif not text.translate(_ALL_BUT_MARKS).isalpha():
            self._text += b" ".join(id_parts(text)) + b" "
            if len(self._text) > KNOWN_BYTES:
                self._text = None

    def give_up(self) -> None:
        """The agent has seen text that the run does not show."""
        self._text = None

    def check(self, step: Step, arguments: dict[str, Any]) -> Hit | None:
        if (known := self._text) is None:
            return None
        for key, value in _ids(arguments, step.tool or "", _DEPTH, []):
            if any(part not in known for part in id_parts(value.encode())):
                key, value = about(step, key), about(step, value)
                reason = f"`{excerpt(key, 60)}` is `{excerpt(value)}`, which neither the task nor "
                reason += f"an earlier step has, in {quote_step(step)}"
                return Hit("invented-id", step.step, reason)
        return None


def _ids(
    arguments: dict[str, Any], tool: str, depth: int, found: list[tuple[str, str]]
) -> list[tuple[str, str]]:
    for key, value in arguments.items():
        for item in value[:_ITEMS] if type(value) is list else (value,):
            if type(item) is str or type(item) is int:
                mark = _mark_of_reference(key, tool)
                if mark is not None and mark in (text := str(item)) and _ONE_WORD.fullmatch(text):
                    found.append((key, text))
            elif type(item) is dict and depth:
                _ids(item, tool, depth - 1, found)
    return found


@lru_cache(4_096)
def _mark_of_reference(key: str, tool: str) -> str | None:
    """What its value must contain, if the argument names a thing that the call does not make."""
    if len(key) > 64 or _OWN_KEY.match(key.replace("user", "")):
        return None
    if not _ID_KEY.search(key):
        return "@" if _ADDRESS_KEY.search(key) else None
    noun = " ".join(name_parts(key)[:-1])
    made = _MAKES.search(" ".join(name_parts(tool)))
    return None if made and (noun in made["thing"] or noun in ("run", "job")) else ""
