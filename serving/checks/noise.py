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
) | {"request_id", "requestId", "idempotency_key", "trace_id", "nonce", "timestamp", "timeout"}
# These are a caption beside what a call really does, and elsewhere may be the very thing it makes.
_CAPTION_KEYS = frozenset(("description", "title", "summary", "reason", "label", "comment"))
_ACTION_KEYS = ("command", "cmd", "code", "script", "query", "sql", "pattern", "url", "file_path")
_ASIDE_KEYS = _NOISE_KEYS | _CAPTION_KEYS
_COMMENT = re.compile(r"(?m)(?:^|[ \t])# [^\n'\"]*$")

_NOISE = re.compile(
    rb"\d{4}-\d\d-\d\d[t ]\d\d:\d\d[\d:.,z+-]*|\b\d\d?:\d\d:\d\d[\d.,]*"
    rb"|\b1[6-9]\d{8}(?:\d{3}|\.\d+)?\b"
    rb"|\b(?:\d+m ?)?\d[\d.]{0,20} ?(?:[mun]s|s|secs?|seconds?)\b|\b0x[0-9a-f]{6,}"
    rb"|\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b|\breq_[0-9a-z]+"
    rb"|(?:(?:req(?:uest)?|trace|correlation|chunk|span).?id|\bpid|duration|elapsed|took|latency"
    rb"|time(?:stamp)?|seed)(?:.?(?:ms|s|seconds))?\W{1,4}[\w.-]+"
)
_SLEEP = re.compile(r"\s*(?:(?:start-)?sleep (?:-\w+ )?[\d.]+[smh]?|true|:|wait)\s*", re.IGNORECASE)
_is_sleep_tool = lru_cache(1_024)(
    re.compile(r"(?i)(?:wait|sleep|no.?op|pause)(?:_\w{1,20})?").fullmatch
)
_WAITING_CALL = re.compile(rb"\bsleep\W{1,2}\d|^\w*(?:poll|wait)|\"(?:chars|input|stdin)\":\"\"")
_STILL_GOING = re.compile(
    rb"\b(?:running|pending|in.?progress|queued|processing|waiting|starting|not (?:yet|ready|done)"
    rb"|(?:build|deploy|provision|creat|initiali[sz]|index|upload|updat|execut|work)ing"
    rb"|containercreating|scheduled|submitted|no new output|still)\b"
    rb"|\"(?:done|ready|finished|completed?)\": ?false"
)
_WENT_WRONG = re.compile(rb"\b(?:failed|failures?|error)\b(?!\W{1,3}(?:null|none|false|0)\b)")
_STATUS_BYTES = 600


def call_text(tool: str, arguments: Any) -> bytes:
    """Equal for calls that differ at most in a caption or a request's id."""
    if type(arguments) is dict:
        if not _ASIDE_KEYS.isdisjoint(arguments):
            aside = _ASIDE_KEYS if any(key in arguments for key in _ACTION_KEYS) else _NOISE_KEYS
            arguments = {k: v for k, v in arguments.items() if k not in aside} or arguments
        if type(command := arguments.get("command")) is str and "# " in command:
            arguments = arguments | {"command": _COMMENT.sub("", command).strip()}
    return tool.encode(errors="replace") + canonical(arguments)


def steady_digest(result: bytes, seed: int) -> int:
    """Equal for results that differ at most in durations, times and requests' ids."""
    if len(result) > STEADY_BYTES:
        return crc32(result, seed)
    return crc32(_NOISE.sub(b"", result.lower()), seed)


def is_sleep(tool: str, arguments: Any) -> bool:
    """Whether a call does nothing but let time pass."""
    for value in arguments.values() if type(arguments) is dict else (arguments,):
        if type(value) is str and _SLEEP.fullmatch(value):
            return True
    return _is_sleep_tool(tool) is not None


def is_still_going(status: bytes) -> bool:
    return len(status) < _STATUS_BYTES and _STILL_GOING.search(status.lower()) is not None


def is_waiting(call: bytes, result: Any) -> bool:
    """Whether a call that repeats is a poll: it sleeps, or says that a job is still going."""
    if _WAITING_CALL.search(call[:_READ_BYTES].lower()):
        return True
    status = text_of(result).lower()
    return (
        len(status) < _STATUS_BYTES
        and (is_still_going(status) or b"try again" in status)
        and _WENT_WRONG.search(status) is None
    )
