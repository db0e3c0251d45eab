"""Puts the evidence behind an alarm into words."""

from forewarn.schemas.events import Step
from forewarn.serving.auditor import Blame
from forewarn.serving.fast import features
from forewarn.serving.fast.features import Half
from forewarn.serving.fast.model import MARKS, UNIT, Model
from forewarn.serving.fast.state import State
from forewarn.serving.fast.text import words
from forewarn.serving.quotes import excerpt, quote_result, quote_step

_MOST_WORDS = 5
_NOTABLE = 0.15 * UNIT
_LONG_RUN = 12
_FILLER = frozenset(words("the and for with that this from are was has have you your will let"))


def of_weights(model: Model, halves: list[Half], state: State, step: Step) -> Blame:
    """Quotes the step, and names what in it weighed most."""
    reason = f"{quote_step(step)} resembles steps of runs that failed"
    if evidence := _telling_words(model, halves) + _telling_signals(model, halves, state):
        reason += f" ({'; '.join(evidence)})"
    if step.tool and (aside := step.thought or step.message):
        reason += f'. The agent said "{excerpt(aside)}"'
    if step.tool and step.phase == "done" and (step.result is not None or step.error):
        reason += f". The call gave {quote_result(step)}"
    return Blame(step.step, reason)


def _telling_words(model: Model, halves: list[Half]) -> list[str]:
    weights: dict[bytes, float] = {}
    shape = 0.0
    for half in halves:
        for field, members in half.fields():
            values = model.word_values[field]
            if field == features.SHAPE:
                shape = sum(values[member] // MARKS for member in members) / half.norm()
                continue
            for word in members:
                # Digits were read as zeros, so such a word is not what the step said.
                if b"0" not in word and len(word) > 2 and word not in _FILLER:
                    weights[word] = weights.get(word, 0) + values[word] // MARKS / half.norm()
    ranked = sorted((-weight, word) for word, weight in weights.items() if weight > _NOTABLE)
    named = [f'"{excerpt(word.decode(errors="replace"), 30)}"' for _, word in ranked[:_MOST_WORDS]]
    evidence = [f"the words {', '.join(named)}"] if named else []
    return [*evidence, "the form of its result"] if shape > UNIT else evidence


def _telling_signals(model: Model, halves: list[Half], state: State) -> list[str]:
    totals: dict[str, int] = {}
    for half in halves:
        for signal in half.signals:
            family = signal.partition(":")[0]
            totals[family] = totals.get(family, 0) + model.signals.get(signal, 0)
    phrases = {
        "streak": "the call failed",
        "errors": f"failed calls so far: {state.errors}",
        "repeat": "it repeats an earlier step",
    }
    if state.steps >= _LONG_RUN:
        phrases["length"] = f"steps so far: {state.steps}"
    return [phrase for family, phrase in phrases.items() if totals.get(family, 0) > 2 * _NOTABLE]
