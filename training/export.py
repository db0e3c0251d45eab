"""`forewarn export`: from attempts in history to the runs of a run file."""

import msgspec
from msgspec.structs import replace

from forewarn.history.attempts import Attempt
from forewarn.schemas.masking import SECRETS
from forewarn.schemas.runs import Run, own_fields


def natural_run(attempt: Attempt) -> Run:
    """As its line reads back: masked, without gaps, and with no outcome after an intervention."""
    start, steps, outcome = attempt.run.start, attempt.run.steps, attempt.run.outcome
    numbers: dict[int | None, int] = {
        step.step: number for number, step in enumerate(steps, start.from_step)
    }
    if attempt.intervened:
        outcome = None
    elif outcome and steps and steps[0].step <= (outcome.step or 0) <= steps[-1].step:
        outcome = replace(outcome, step=numbers.get(outcome.step))
    steps = [replace(step, step=numbers[step.step], phase="done") for step in steps]
    return Run(start, steps, outcome, attempt.run.finished).masked()


def has_gaps(attempt: Attempt) -> bool:
    run = attempt.run
    return any(step.step != number for number, step in enumerate(run.steps, run.start.from_step))


def as_line(attempt: Attempt) -> bytes:
    line = natural_run(attempt).as_fields()
    if attempt.intervened:
        line["intervened"] = True
        if attempt.run.outcome is not None:
            line["outcome_after_intervention"] = own_fields(SECRETS.of(attempt.run.outcome))
    if has_gaps(attempt):
        line["incomplete"] = True
    return msgspec.json.encode(line) + b"\n"
