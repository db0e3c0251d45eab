"""What an agent's own words show: `repeated-text`, `call-as-text` and `ended-on-plan`."""

import re
from collections.abc import Container

from forewarn.schemas.events import Step
from forewarn.serving.checks.names import Hit
from forewarn.serving.quotes import about, excerpt, quote_result, quote_step

REPEATS = 8
REPEATED_CHARACTERS = 300
ENDING_CHARACTERS = 400

_PROBES = 16
_PROBE = 24
_LONGEST_UNIT = 2_000
_READ = 4_000

_CALL = re.compile(
    r"<(?:tool_call|tool_use|function_calls?|function=|invoke name=|\|python_tag\||\|tool_call)"
    r"|\[TOOL_CALLS\]|\bto=functions\.\w|```tool_(?:code|call)|^Action: *\S+\s+Action Input:"
    r"|\"(?:action|name|tool|tool_name|function|recipient_name)\": *\"(?!(?i:final.?answer))"
    r"[\w.-]+\",\s*\"(?:action_input|arguments|parameters|args|input|tool_input)\":",
    re.MULTILINE,
)
_NAMED_CALL = re.compile(
    r"\s*(?:```\w*\s*)?\[?(?:functions\.)?([\w.-]+)\(.*\)\]?\s*(?:```)?\s*", re.S
)
_LIST_NUMBER = re.compile(r"\b\d{1,4}\. ")
_SENTENCE_END = re.compile(r"[.!?]\s+|\n")
_PLAN = re.compile(
    r"(?i)\b(?:I(?: will|\Wll|(?: a|\W)m going to|(?: first| now)? need to| should)"
    r"|let(?: me|\Ws| us)) (?!know|be\b|not\b|never|keep|remain|wait|leave|stop|get back)"
)
_NO_PLAN = re.compile(r"(?i)\?|\b(?:if|once|when|unless|you|your|please)\b")


def repeated_text(step: Step, text: str) -> Hit | None:
    """Looks in a bounded number of places for a stretch that says one thing again and again."""
    if f"{REPEATS}. " in text:
        text = _LIST_NUMBER.sub("", text)
    for at in range(len(text) - _PROBE, 0, -max(len(text) // _PROBES, REPEATED_CHARACTERS)):
        before = text.rfind(text[at : at + _PROBE], max(0, at - _LONGEST_UNIT), at + _PROBE - 1)
        if before < 0:
            continue
        unit = text[before:at]
        if unit * max(REPEATS - 1, REPEATED_CHARACTERS // len(unit)) not in text:
            continue
        # Rules, tables and code repeat themselves by their nature.
        if len({*filter(str.isalpha, unit)}) < 2 or "|" in unit or text.count("```", 0, at) % 2:
            continue
        opening = len(unit) - len(_SENTENCE_END.split(unit)[-1])
        quote = excerpt(about(step, unit[opening:] + unit[:opening]))
        reason = f'one step says "{quote}" about {text.count(unit) + 1} times'
        return Hit("repeated-text", step.step, reason)
    return None


def written_call(step: Step, text: str, tools: Container[str]) -> Hit | None:
    text = text[-_READ:]
    if (found := _CALL.search(text)) is None:
        found = _NAMED_CALL.fullmatch(text)
        if found is None or found[1] not in tools:
            return None
    quote = excerpt(about(step, text[found.start() :]), 200)
    return Hit("call-as-text", step.step, f"a call was written as text, and not made: {quote}")


def refused_words(step: Step) -> Hit | None:
    """For a step that names no tool, and that its environment answered with an error."""
    if not step.message or step.result is None:
        return None
    reason = (
        f"a call was written as text, and refused: {quote_step(step)} gave {quote_result(step)}"
    )
    return Hit("call-as-text", step.step, reason)


def plan(number: int, ending: str) -> Hit | None:
    """For the end of a run's last words."""
    sentence = _SENTENCE_END.split(ending.rstrip())[-1]
    if not _PLAN.search(sentence) or _NO_PLAN.search(sentence):
        return None
    reason = f'the run ended on a plan, and not on its result: "{excerpt(sentence, 200)}"'
    return Hit("ended-on-plan", number, reason)
