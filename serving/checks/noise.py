"""What differs between two rounds of a loop, and what shows that a round is only a wait."""

import re
from functools import lru_cache
from typing import Any
from zlib import crc32

from forewarn.serving.checks.results import canonical, text_of

STEADY_BYTES = 32 * 2**10
"""A longer result is compared as it is."""
_READ_BYTES = 4_096

_NOISE_KEYS = frozenset(
    ("caption", "explanation", "justification", "reasoning", "thought", "intent", "purpose")
) | {"request_id", "requestId", "idempotency_key", "trace_id", "nonce", "timeout"}
# These are a caption beside what a call really does, and elsewhere may be the very thing it makes.
_CAPTION_KEYS = frozenset(("description", "reason"))
_ACTION_KEYS = (
    "command",
    "cmd",
    "code",
    "script",
    "query",
    "sql",
    "pattern",
    "url",
    "file_path",
    "ref",
    "selector",
)
_ASIDE_KEYS = _NOISE_KEYS | _CAPTION_KEYS
_COMMENT = re.compile(r"(?m)(?:^|[ \t])# [^\n'\"]*$")

_NOISE = re.compile(
    rb"\d{4}-\d\d-\d\d[t ]\d\d:\d\d[\d:.,z+-]*|\b\d\d?:\d\d(?::\d\d[\d.,]*| ?[ap]m\b)"
    rb"|\b1[6-9]\d{8}(?:\d{3}|\.\d+)?\b"
    rb"|\b(?:\d+m ?)?\d[\d.]{0,20} ?(?:[mun]s|s|secs?|seconds?)\b|\b0x[0-9a-f]{6,}"
    # A UUID that is the whole result, or some thing's `id`, is what was asked for.
    rb"|(?<=.\W)(?<!id\W\W)(?<!id\W{3})(?<!id\W{4})[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b"
    rb"|\breq_[0-9a-z]+"
    rb"|(?:(?:req(?:uest)?|trace|correlation|chunk|span).?id|\bpid|duration|elapsed|took|latency"
    rb"|time(?:stamp)?|seed)(?:.?(?:ms|s|seconds))?\W{1,4}[\w.-]+"
)
_SLEEP = re.compile(r"\s*(?:(?:start-)?sleep (?:-\w+ )?[\d.]+[smh]?|true|:|wait)\s*", re.IGNORECASE)
_is_sleep_tool = lru_cache(1_024)(
    re.compile(r"(?i)(?:wait|sleep)(?:_\w{1,20})?|no.?op|pause").fullmatch
)
SLEEPS_WITHIN = re.compile(rb"\bsleep\W{1,2}\d")
# Scrolling and pressing a key move on through a page, and their results seldom show it.
_WAITING_CALL = re.compile(
    SLEEPS_WITHIN.pattern + rb"|^\w*(?:poll|wait|scroll|press)|\"(?:chars|input|stdin)\":\"\""
    rb"|\"action\":\"(?:scroll|key|wait)"
)
_GOING = (
    rb"running|pending|in.?progress|queued|processing|waiting|start(?:ing|ed)|scheduled|submitted"
    rb"|(?:build|deploy|provision|index|upload|updat|execut|validat|finaliz|sync)ing"
    rb"|(?:container|pod)?(?:creat|initiali[sz])ing|working(?! tree| dir| copy)"
)
_STATE_GOING = re.compile(
    rb"(?:status|state|phase)\": ?\"(?:\w+_)?(?:%b)\""
    rb"|\"(?:done|ready|finished|completed?)\": ?false" % _GOING
)
_STILL_GOING = re.compile(
    rb"(?<![a-z])(?:%b|not (?:yet|ready|done)|no new output|still|progress|percent)(?![a-z])"
    % _GOING
)
_WENT_WRONG = re.compile(
    rb"\b(?:failed|failures?|error)\b(?!\W{1,3}(?:null|none|false|0)\b|\": ?(?:\"\"|\[\]|\{\}))"
)
_STATUS_BYTES = 600


def call_text(tool: str, arguments: Any) -> bytes:
    """Equal for calls that differ at most in a caption or a request's id."""
    if type(arguments) is dict:
        if not _ASIDE_KEYS.isdisjoint(arguments):
            aside = _ASIDE_KEYS if any(key in arguments for key in _ACTION_KEYS) else _NOISE_KEYS
            arguments = {k: v for k, v in arguments.items() if k not in aside} or arguments
        if (
            type(command := arguments.get("command")) is str
            and "# " in command
            and "<<" not in command
        ):
            arguments = arguments | {"command": _COMMENT.sub("", command).strip()}
    return tool.encode(errors="replace") + canonical(arguments)


def steady_digest(result: bytes, seed: int) -> int:
    """Equal for results that differ at most in durations, times and requests' ids."""
    if len(result) > STEADY_BYTES:
        return crc32(result, seed)
    return crc32(_NOISE.sub(b"", result.lower()), seed)


def is_sleep(tool: str, arguments: Any) -> bool:
    """Whether a call does nothing but let time pass."""
    if type(arguments) is dict:
        arguments = arguments.get("command") or arguments.get("cmd")
    return bool(_is_sleep_tool(tool) or (type(arguments) is str and _SLEEP.fullmatch(arguments)))


def is_still_going(status: bytes) -> bool:
    return len(status) < _STATUS_BYTES and _STILL_GOING.search(status.lower()) is not None


def is_waiting(call: bytes, result: Any) -> bool:
    """Whether a call that repeats is a poll: it sleeps, or says that a job is still going."""
    if _WAITING_CALL.search(call[:_READ_BYTES].lower()):
        return True
    status = text_of(result).lower()
    return _STATE_GOING.search(status[:STEADY_BYTES]) is not None or (
        len(status) < _STATUS_BYTES
        and (is_still_going(status) or b"try again" in status)
        and _WENT_WRONG.search(status) is None
    )
