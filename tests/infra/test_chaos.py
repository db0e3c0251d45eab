"""The chaos check's judgement. `make chaos-short` runs the rest of it."""

from collections import Counter
from random import Random

import pytest

from benchmarks.chaos.agents import Gated
from benchmarks.chaos.compare import differences
from benchmarks.chaos.expected import Expected
from benchmarks.chaos.faults import FAULTS, schedule
from benchmarks.chaos.plan import make_plan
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


def test_a_full_run_has_each_fault_at_least_twice():
    counts = Counter(schedule(Random(0), 28, list(FAULTS)))
    assert counts.total() == 28 and min(counts[fault] for fault in FAULTS) == 2


def test_steps_are_swapped_and_repeated_but_no_request_leaves_a_gap():
    plan, sent, swaps, copies = make_plan(0, 3000, 2), {}, 0, 0
    for parcel in (item for item in plan.timeline if isinstance(item, list)):
        numbers = [event.step for event in parcel if isinstance(event, Step)]
        seen = sent.setdefault(parcel[0].run_id, set())
        swaps += numbers != sorted(numbers)
        copies += not seen.isdisjoint(numbers)
        seen.update(numbers)
        assert seen == set(range(len(seen)))
    assert swaps > 100 and copies > 20
    assert sum(map(len, sent.values())) == sum(len(run.steps) for run in plan.streamed)
