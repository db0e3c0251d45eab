"""Reads one step by itself, at a bounded cost and with no knowledge of its run."""

import re
from functools import lru_cache

from msgspec import Struct

from forewarn.schemas.events import Step
from forewarn.serving.fast.errors import Failure, find_failure
from forewarn.serving.fast.text import WORDS_FROM, Leaves, clip, fingerprint, leaves, render, view

_IDLE_COMMAND = re.compile(r"(?:sleep [\d.]{1,12}[smh]?|true|:|wait|echo [^<>|;&$`\n]{0,200})\s?")
_IDLE_TOOL = re.compile(r"(?:wait|sleep|no.?op|pause)(?:_\w{1,20})?", re.IGNORECASE)


class Views(Struct, gc=False):
    """A step's fields as bounded texts."""

    arguments: Leaves
    call: str
    result: str
    worded: tuple[str, str, str]
    """What was said, the call and the result, as far as their words count."""


class Reading(Struct, gc=False):
    """Of a pending step, only `views` are known."""

    views: Views
    fingerprint: int | None = None
    """Equal for steps that did the same and got the same. None for a step with no content."""
    is_call: bool = False
    idle: bool = False
    failure: Failure | None = None


def views_of(step: Step) -> Views:
    said = step.thought or ""
    if len(said) > WORDS_FROM:
        said = clip(said, WORDS_FROM)
    if step.message:
        said += " " + clip(step.message, WORDS_FROM)
    arguments = leaves(step.arguments)
    call = f"{step.tool or ''}\n{render(arguments)}"
    result = ""
    if step.phase != "pending":
        result = view(step.result)
        if step.error and step.error is not True:
            result = f"{view(step.error)}\n{result}"
    if len(call) > WORDS_FROM or len(result) > WORDS_FROM:
        worded = said, clip(call, WORDS_FROM), clip(result, WORDS_FROM)
        return Views(arguments, call, result, worded)
    return Views(arguments, call, result, (said, call, result))


def glance(step: Step, views: Views) -> Reading:
    """For weights that ask nothing of errors and repeats."""
    return Reading(views, None, bool(step.tool or views.arguments or views.result or step.error))


def read(step: Step, views: Views | None = None, telling: bool = True) -> Reading:
    """Without `telling`, the caller knows that the result has no word that `errors.is_telling`."""
    views = views or views_of(step)
    arguments, call, result, tool = views.arguments, views.call, views.result, step.tool or ""
    if step.phase == "pending":
        return Reading(views)
    if not (tool or arguments or result or step.error):
        spoken = view(step.message or step.thought)
        return Reading(views, fingerprint(f"{step.agent}\n{spoken}") if spoken else None)

    # Without a tool or arguments, the words are the action.
    mark = fingerprint(result + (call if tool or arguments else views.worded[0]))
    failure = find_failure(step, result, call) if telling or step.error else None
    return Reading(views, mark, True, failure is None and _is_idle(tool, arguments), failure)


def _is_idle(tool: str, arguments: Leaves) -> bool:
    """Whether a call is meant to change nothing, as when an agent waits."""
    if _is_idle_tool(tool):
        return True
    return len(arguments) == 1 and _IDLE_COMMAND.fullmatch(arguments[0][1]) is not None


@lru_cache(1_024)
def _is_idle_tool(tool: str) -> bool:
    return _IDLE_TOOL.fullmatch(tool) is not None
