"""Reads one step by itself, at a bounded cost and with no knowledge of its run."""

from msgspec import Struct

from forewarn.schemas.events import Step
from forewarn.serving.fast.commands import Danger, find_danger, is_idle
from forewarn.serving.fast.errors import Failure, find_failure
from forewarn.serving.fast.text import WORDS_FROM, Leaves, clip, fingerprint, leaves, render, view


class Views(Struct, gc=False):
    """A step's fields as bounded texts."""

    arguments: Leaves
    call: str
    result: str
    worded: tuple[str, str, str]
    """What was said, the call and the result, as far as their words count."""


class Reading(Struct, gc=False):
    """`danger` is known before the tool runs, and the rest only after."""

    views: Views
    danger: Danger | None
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


def read(
    step: Step, views: Views | None = None, triggered: bool = True, telling: bool = True
) -> Reading:
    """A caller that knows the words of `views.worded` saves the search of them.

    `triggered` says that the call's may have one of `commands.TRIGGERS`, and `telling` that the
    result's may have one that `errors.is_telling`.
    """
    views = views or views_of(step)
    arguments, call, result, tool = views.arguments, views.call, views.result, step.tool or ""
    danger = None
    if triggered or len(call) > WORDS_FROM or ":()" in call:
        danger = find_danger(arguments, call)
    if step.phase == "pending":
        return Reading(views, danger)
    if not (tool or arguments or result or step.error):
        spoken = view(step.message or step.thought)
        return Reading(views, danger, fingerprint(f"{step.agent}\n{spoken}") if spoken else None)

    # Without a tool or arguments, the words are the action.
    mark = fingerprint(result + (call if tool or arguments else views.worded[0]))
    failure = find_failure(step, result, call) if telling or step.error else None
    return Reading(views, danger, mark, True, failure is None and is_idle(tool, arguments), failure)
