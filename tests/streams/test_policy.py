import pytest

from forewarn.serving.audit import audit_runs
from forewarn.serving.bundle import load_bundle
from forewarn.streams.policy import Policy, decide
from tests.support.runs import make_runs


@pytest.mark.parametrize(
    ("policy", "reason"),
    [
        (Policy(), "only recorded"),
        (Policy(action="pause"), "the fleet's action is pause"),
        (Policy(action="pause", min_step=99), "before min_step 99"),
    ],
)
def test_shadow_mode_does_nothing_and_says_why(policy, reason):
    alarm = next(audit.alarm for audit in audit_runs(load_bundle(), make_runs("f")) if audit.alarm)
    decision = decide(alarm, policy)
    assert (decision.alarm_id, decision.action, decision.mode) == (alarm.id, "none", "shadow")
    assert decision.reason.endswith(reason)
