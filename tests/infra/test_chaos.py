"""The chaos check's judgement. `make chaos-short` runs the rest of it."""

from collections import Counter
from random import Random

import pytest

from benchmarks.chaos.agents import Gated
from benchmarks.chaos.compare import differences
from benchmarks.chaos.expected import Expected
from benchmarks.chaos.rounds import FAULTS, schedule
from forewarn.schemas.events import Start, Step

VERDICT = {"id": "v", "score": 0.5, "time": "1"}


def kinds(answers=("continue", "stop", "stop"), copies=(VERDICT | {"time": "2"},), **changed):
    allowed = {("r", 0): {"continue"}, ("r", 1): {"pause", "stop"}, ("r", 2): {"pause", "stop"}}
    expected = Expected({"s": {}}, {"v": {"score": 0.5}}, {"a": {}}, allowed)
    steps = [Step(run_id="r", step=number, phase="pending") for number in range(3)]
    agent = Gated(Start(run_id="r"), steps, dict(enumerate(answers)))
    views = {"steps": [{"id": "s"}], "verdicts": [VERDICT], "alarms": [{"id": "a"}]}
    views |= {"interventions": [{"alarm_id": "a"}], "dead_letters": []}
    found = differences(expected, [agent], views | changed, {"verdicts": copies})
    return {kind for kind, _ in found}


def test_a_history_that_is_right_has_no_difference():
    assert kinds() == set()


@pytest.mark.parametrize(
    ("damage", "kind"),
    [
        ({"verdicts": [], "copies": []}, "lost verdicts"),
        ({"verdicts": [VERDICT, VERDICT]}, "verdicts in history more than once"),
        ({"verdicts": [VERDICT | {"score": 0.6}], "copies": []}, "wrong verdicts"),
        ({"copies": [VERDICT | {"score": 0.6}]}, "copies of verdicts unlike history's"),
        ({"copies": [VERDICT | {"id": "w"}]}, "verdicts on the topic but not in history"),
        ({"alarms": []}, "lost alarms"),
        ({"alarms": [{"id": "a"}, {"id": "b"}]}, "alarms that should not be"),
        ({"steps": []}, "lost steps"),
        ({"interventions": []}, "lost interventions"),
        ({"dead_letters": [{"cause": "bad"}]}, "dead letters"),
        ({"answers": ["continue", "stop", "continue"]}, "held runs that went on"),
        ({"answers": ["continue", "stop", "pause"]}, "wrong answers of the gate"),
        ({"answers": ["continue", "stop"]}, "gate calls that were never answered"),
    ],
)
def test_each_kind_of_damage_is_named(damage, kind):
    assert kinds(**damage) == {kind}


def test_twenty_rounds_have_each_fault_at_least_twice():
    counts = Counter(schedule(Random(0), 20, list(FAULTS)))
    assert counts.total() == 20 and min(counts[fault] for fault in FAULTS) == 2
