from datetime import UTC, datetime

import pytest

from forewarn.serving.policy.policy import Policy
from forewarn.serving.policy.rules import Rule
from forewarn.serving.stages.decide import CountedAlarm
from forewarn.streams.acting.decider import Decider

RULE = Rule("refunds", "true", "stop")


def alarm(run="r", step=5, source="fast", attempt=0, calibrated=True, acted=0):
    return CountedAlarm(
        acted=acted,
        id=f"{run}.{attempt}.{step}.{source}",
        fleet="f",
        run_id=run,
        attempt=attempt,
        time=datetime.now(UTC),
        step=step,
        blamed_step=step,
        agent=None,
        reason="why",
        score=None,
        source=source,
        bundle="b" if source == "fast" else None,
        calibrated=calibrated and source == "fast",
    )


def enforcing(**fields):
    return Policy(**{"mode": "enforce", "action": "pause", "rules": (RULE,)} | fields)


@pytest.mark.parametrize(
    ("policy", "raised", "action", "reason"),
    [
        (Policy(), alarm(), "none", "only recorded"),
        (Policy(action="pause"), alarm(), "none", "the fleet's action is pause"),
        (Policy(action="pause", min_step=99), alarm(), "none", "before min_step 99"),
        (enforcing(mode="shadow"), alarm(source="refunds"), "none", "its action is stop"),
        (enforcing(), alarm(step=2), "pause", "step 2: why"),
        (enforcing(), alarm(step=1), "none", "before min_step 2"),
        (enforcing(), alarm(calibrated=False), "none", "act_uncalibrated is false"),
        (enforcing(act_uncalibrated=True), alarm(calibrated=False), "pause", "why"),
        (enforcing(action="none"), alarm(), "none", "no action is set"),
        (
            enforcing(max_per_run=0, max_per_minute=0),
            alarm(step=0, source="refunds"),
            "stop",
            "why",
        ),
        (enforcing(mode="pilot", pilot_share=1e-9), alarm(source="refunds"), "stop", "why"),
        (enforcing(unaudited="warn"), alarm(step=0, source="unaudited"), "warn", "why"),
        (enforcing(action="notify", max_per_minute=0), alarm(), "notify", "why"),
    ],
)
def test_decisions(policy, raised, action, reason):
    decision = Decider().decide(raised, policy, now=0)
    assert (decision.action, decision.mode, decision.arm) == (action, policy.mode, None)
    assert decision.alarm_id == raised.id and reason in decision.reason


def test_the_cap_on_a_run_spans_its_attempts_and_counts_a_copy_once():
    decider, policy = Decider(), enforcing(max_per_run=2)
    alarms = [
        alarm(attempt=0),
        alarm(attempt=0),
        alarm(attempt=1, acted=1),
        alarm(attempt=2, acted=2),
        alarm("other"),
    ]
    actions = [decider.decide(raised, policy, 0).action for raised in alarms]
    assert actions == ["pause", "pause", "pause", "none", "pause"]


def test_a_bad_bundle_cannot_halt_a_fleet():
    decider, policy = Decider(), enforcing(max_per_minute=10)
    acted = [t for t in range(150) if decider.decide(alarm(f"r{t}"), policy, t).action != "none"]
    assert acted == [*range(10), *range(60, 70), *range(120, 130)]


def test_a_pilot_treats_its_share_of_runs_and_each_run_always_alike():
    policy = enforcing(mode="pilot", pilot_share=0.3, max_per_minute=100)

    def decisions(**fields):
        decider = Decider()
        return [decider.decide(alarm(f"r{n}", **fields), policy, 0) for n in range(2_000)]

    first = decisions()
    assert 540 < sum(decision.arm == "treated" for decision in first) < 660
    assert [d.arm for d in first] == [d.arm for d in decisions(attempt=1, step=9)]
    assert {(d.arm, d.action) for d in first} == {
        ("treated", "pause"),
        ("treated", "none"),  # past the cap, and still of its arm
        ("control", "none"),
    }
    assert {d.arm for d in decisions(step=0)} == {None}
