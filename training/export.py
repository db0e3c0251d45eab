"""`forewarn export`: from attempts in history to the runs of a run file."""

from typing import Any

import msgspec
from msgspec.structs import replace

from forewarn.history.attempts import Attempt
from forewarn.schemas.events import BaseEvent
from forewarn.schemas.runs import Run

_OF_THE_RUN = ("type", "fleet", "run_id", "attempt")


def natural_run(attempt: Attempt) -> Run:
    """As its line reads back: steps numbered without gaps, and no outcome after an intervention."""
    start, steps, outcome = attempt.run.start, attempt.run.steps, attempt.run.outcome
    numbers: dict[int | None, int] = {
        step.step: number for number, step in enumerate(steps, start.from_step)
    }
    if attempt.intervened:
        outcome = None
    elif outcome and steps and steps[0].step <= (outcome.step or 0) <= steps[-1].step:
        outcome = replace(outcome, step=numbers.get(outcome.step))
    steps = [replace(step, step=numbers[step.step], phase="done") for step in steps]
    return Run(start, steps, outcome, attempt.run.finished)


def has_gaps(attempt: Attempt) -> bool:
    run = attempt.run
    return any(step.step != number for number, step in enumerate(run.steps, run.start.from_step))


def as_line(attempt: Attempt) -> bytes:
    run = natural_run(attempt)
    line = _fields(run.start, ("type",)) | {"fleet": run.start.fleet, "task": run.start.task}
    line["steps"] = [_fields(step) for step in run.steps]
    if run.outcome is not None:
        line["outcome"] = _fields(run.outcome)
    if attempt.intervened:
        line["intervened"] = True
        if attempt.run.outcome is not None:
            line["outcome_after_intervention"] = _fields(attempt.run.outcome)
    if not run.finished:
        line["finished"] = False
    if has_gaps(attempt):
        line["incomplete"] = True
    return msgspec.json.encode(line) + b"\n"


def _fields(event: BaseEvent, without: tuple[str, ...] = _OF_THE_RUN) -> dict[str, Any]:
    fields: dict[str, Any] = msgspec.to_builtins(event)
    return {name: value for name, value in fields.items() if name not in without}
