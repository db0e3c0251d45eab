"""Reads one step into words, signals and findings, and keeps what a run's next step needs."""

from dataclasses import dataclass
from typing import NamedTuple

from forewarn.schemas.events import Step
from forewarn.serving.fast import errors, text
from forewarn.serving.fast.commands import Danger, find_danger
from forewarn.serving.fast.repeats import Loop, Streak

_NO_LOOP, _NO_STREAK = Loop(), Streak()


@dataclass(slots=True)
class State:
    steps: int = 0
    calls: Loop = _NO_LOOP
    messages: Loop = _NO_LOOP
    streak: Streak = _NO_STREAK


class Reading(NamedTuple):
    fields: tuple[list[bytes], ...]
    action_signals: list[str]
    result_signals: list[str]
    danger: Danger | None
    loop: Loop
    streak: Streak


def begin(task: str, instructions: str) -> State:
    return State()


def read(state: State, step: Step) -> Reading:
    said = text.clip(step.message or "", 600) + " " + text.clip(step.thought or "", 600)
    arguments = text.leaves(step.arguments)
    call = text.render(arguments)
    call_words = text.words(call)
    call_set = set(call_words)
    danger = find_danger(arguments, call, call_set)
    loop, streak = _NO_LOOP, _NO_STREAK
    result_words: list[bytes] = []
    action = [f"length{min(state.steps.bit_length(), 5)}"]
    after = []
    if step.phase == "done":
        result = text.view(step.error or step.result)
        result_words = text.words(text.clip(result, 400))
        state.steps += 1
        if step.tool or call or result:
            mark = text.fingerprint(f"{step.tool}\0{call}\0{result}")
            loop = state.calls = state.calls.after(mark, step.step)
            if not loop.stale:
                state.messages = _NO_LOOP
            if step.error or errors.reads_as_error(result, set(result_words)):
                signature = errors.signature(set(result_words), call_set)
                streak = state.streak.after(signature, text.fingerprint(result), step.step)
                after.append("error")
            state.streak = streak
        elif said.strip():
            loop = state.messages = state.messages.after(text.fingerprint(said), step.step)
    fields = (text.words(said), text.words(step.tool or "") + call_words[:100], result_words)
    return Reading(fields, action, after, danger, loop, streak)
