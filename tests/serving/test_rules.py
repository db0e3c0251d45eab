import math

import msgspec
import pytest

from forewarn.schemas.events import Start, Step
from forewarn.schemas.runs import Run
from forewarn.serving.audit import audit_runs
from forewarn.serving.bundle import Bundle
from forewarn.serving.rules import FRESH, Rule, Scaling, ScoreHistory, StepThresholds
from tests.support.auditors import Obedient, manifest

MEAN = 7


def over_the_mean(value):
    """Its log-odds are the mean of the scores so far."""
    return ScoreHistory(value, tuple(float(at == MEAN) for at in range(20)), horizon=9)


def audited(rule, scores, **fields):
    bundle = Bundle("b", manifest(rule=rule, **fields), Obedient())
    steps = [Step(run_id="r", step=n, tool="t", result=score) for n, score in enumerate(scores)]
    (audit,) = audit_runs(bundle, [Run(Start(run_id="r"), steps)])
    return bundle, audit


def test_each_step_has_its_own_threshold_and_later_ones_borrow_the_last():
    rule = StepThresholds(0.75, ((0.1, 0.2, 0.3), (0.6, 0.7, 0.8)))
    assert rule.level(0.25, 0, FRESH) == (2 + 0.25) / 4
    verdicts = audited(rule, [0.4, 0.4, 0.8, 0.9])[1].verdicts
    assert [v.status for v in verdicts] == ["alarm", "continue", "continue", "alarm"]


def test_a_rule_over_history_alarms_on_scores_that_stay_high():
    rule = over_the_mean(1 / (1 + math.exp(-0.5)))
    assert audited(rule, [0.1, 0.1, 0.9, 0.1])[1].alarm is None
    assert audited(rule, [0.1, 0.7, 0.6, 0.7])[1].alarm.step == 3


def test_verdicts_carry_the_scaled_score_and_the_rule_reads_it():
    scaling = Scaling(2, math.log(4))
    audit = audited(manifest().rule, [0.2, 0.4], scaling=scaling)[1]
    assert [v.score for v in audit.verdicts] == pytest.approx([0.2, 0.64], abs=1e-5)
    assert audit.alarm.step == 1
    assert scaling.undo(0.64) == pytest.approx(0.4, abs=1e-5)


@pytest.mark.parametrize(
    "fields",
    [
        {"kind": "steps", "tables": []},
        {"kind": "steps", "tables": [[0.5, 0.1]]},
        {"kind": "history", "weights": [1, 2], "horizon": 3},
    ],
)
def test_a_damaged_rule_is_refused(fields):
    with pytest.raises(msgspec.ValidationError):
        msgspec.convert(fields | {"value": 0.5}, Rule)
