"""Whether a step failed, and which failures are the same one."""

import re
from zlib import crc32

from forewarn.serving.fast.text import words

_HEAD = 160

# A result may quote errors (a log, a source file, a page), so only its opening counts.
_OPENS_WITH_ERROR = re.compile(
    r"\W{0,4}(?:(?:tool |http |api )?error|err|fatal|failed|failure|traceback|panic|invalid"
    r"|[\w.]{0,60}(?:exception|[a-z]error)|unable to|cannot|can't|could not|couldn't"
    r"|(?:http|status)\W{1,3}[45]\d\d)\b(?!\W{1,3}(?:none|null|false|0)\b)"
    r"(?!: *(?:\n|$)| (?:rate|count|budget|log|handling)\b|\.\w|: (?:\[\]|\{\}))"
)
_PHRASE = re.compile(
    r"command not found|no such file|(?:permission|access) denied|timed out|rate.limit(?:ed| exc)"
    r"|connection (?:refused|reset)|(?:service|temporarily) unavailable|too many requests"
    r"|internal server error|bad gateway|unauthori[sz]ed|forbidden|not found|try again|\bretry\b"
)
_PHRASE_WORDS = frozenset(
    words(
        "found such denied timed limit limited refused reset unavailable requests error gateway"
        " unauthorized unauthorised forbidden again retry"
    )
)
_FIELD = re.compile(
    r"^(?:(?:status|state): (?:error|failed|failure|[45]\d\d)$|(?:ok|success): false$"
    r"|is_?error: true$|error: (?!none$|false$|0$|$)|(?:exit|return)_?code: -?[1-9])",
    re.MULTILINE,
)


def reads_as_error(result: str, result_words: set[bytes]) -> bool:
    """Whether the view of a result reports a failure, for tools that do not set `error`."""
    head = result[:_HEAD].lower()
    if _OPENS_WITH_ERROR.match(head):
        return True
    if not _PHRASE_WORDS.isdisjoint(result_words) and len(result) < 2 * _HEAD:
        first_line = head.partition("\n")[0]
        if _PHRASE.search(first_line):
            return True
    return ": " in head and "\n" in head and _FIELD.search(head) is not None


def signature(error_words: set[bytes], call_words: set[bytes]) -> int:
    """Equal for errors that differ only in numbers, or in what they echo of their calls."""
    own = sorted(word for word in error_words - call_words if b"0" not in word)
    return crc32(b" ".join(own))
