"""Reads one step by itself, at a bounded cost and with no knowledge of its run."""

from itertools import pairwise

from msgspec import Struct

from forewarn.schemas.events import Step
from forewarn.serving.fast import commands, errors
from forewarn.serving.fast.commands import Danger
from forewarn.serving.fast.errors import Failure
from forewarn.serving.fast.text import clip, fingerprint, leaves, render, shape, view, words

_WORDS_FROM = 600
"""Words come from this many characters of a field's head and tail."""


class Reading(Struct, gc=False):
    """`said`, `call` and `danger` are known before the tool runs, and the rest only after."""

    said: set[bytes]
    call: set[bytes]
    danger: Danger | None
    result: set[bytes]
    shape: set[bytes]
    is_call: bool = False
    idle: bool = False
    fingerprint: int | None = None
    """Equal for steps that did the same and got the same. None for a step with no content."""
    failure: Failure | None = None


def read(step: Step) -> Reading:
    tool = step.tool or ""
    said = clip(step.thought, _WORDS_FROM) if step.thought else ""
    if step.message:
        said += " " + clip(step.message, _WORDS_FROM)
    arguments = leaves(step.arguments)
    call = f"{tool}\n{render(arguments)}"
    call_words = all_call_words = set(words(call))
    if len(call) > _WORDS_FROM:
        call_words = set(words(clip(call, _WORDS_FROM)))
    before = set(words(said)), call_words, commands.find_danger(arguments, call, all_call_words)
    if step.phase == "pending":
        return Reading(*before, set(), set())

    result = view(step.result)
    if step.error:
        result = result if step.error is True else f"{view(step.error)}\n{result}"
    if not (tool or arguments or result or step.error):
        spoken = view(step.message or step.thought)
        mark = fingerprint(f"{step.agent}\n{spoken}") if spoken else None
        return Reading(*before, set(), set(), fingerprint=mark)

    result_words = set(words(clip(result, _WORDS_FROM)))
    failure = errors.find_failure(step, result, result_words, call, call_words)
    return Reading(
        *before,
        result_words,
        _shapes(result),
        True,
        failure is None and commands.is_idle(tool, arguments),
        # Without a tool or arguments, the words are the action.
        fingerprint(call if tool or arguments else said, fingerprint(result)),
        failure,
    )


def _shapes(result: str) -> set[bytes]:
    parts = shape(result)
    return {b"=" + b" ".join(parts), *map(b" ".join, pairwise([b"^", *parts, b"$"]))}
