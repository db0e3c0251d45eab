from hypothesis import given
from hypothesis import strategies as st

from forewarn.schemas.ids import alarm_id
from forewarn.serving.policy.policy import Policies, Policy
from forewarn.streams.worker.orders import Orders
from tests.support.log import Log
from tests.support.runs import event

ACTIONS = ["none", "notify", "warn", "pause", "resume", "rollback", "stop"]
decisions = st.builds(
    lambda alarm, action, mode: event("decision", alarm_id=alarm, action=action, mode=mode),
    st.sampled_from("abc"),
    st.sampled_from(ACTIONS),
    st.sampled_from([None, None, "enforce", "shadow"]),
)


@given(st.lists(decisions, max_size=14))
def test_what_is_recorded_tells_an_actuator_the_same_as_the_gate(log):
    orders, paused, answered, halt = Orders(), set(), [], None
    seen = set()
    for decision in log:
        recorded = orders.decide(decision, 0).recorded
        if recorded is None or recorded.mode == "shadow":
            continue
        alarm, action = recorded.alarm_id, recorded.action
        if action not in ("none", "notify"):
            assert (alarm, action) not in seen, "it would have the id of an earlier one"
            seen.add((alarm, action))
        if action == "pause":
            paused.add(alarm)
        elif action in ("resume", "warn", "rollback", "stop") and alarm in paused:
            paused.remove(alarm)
            answered.append(alarm)
        if action in ("rollback", "stop"):
            assert halt is None or (halt, action) == ("rollback", "stop")
            halt, paused = action, set()
        assert set(orders.pauses) == paused and (orders.halt and orders.halt.action) == halt
    assert len(answered) == len(set(answered)), "a pause is answered once, and never opens again"


def test_a_paused_run_outlasts_its_idle_time_and_ends_at_its_own_deadline():
    log, alarm = Log(idle_seconds=10), alarm_id(event("step", step=0), "rule")
    log.take(event("start"), event("step", step=0))
    stale = log.partition.due_timers(100)
    log.take(event("decision", alarm_id=alarm, action="pause"))
    log.fire(stale)
    (run,) = log.partition.paused
    assert stale and log.partition.due_timers(10**6) == []

    since = run.orders.pauses[alarm].since
    policies = Policies({"default": Policy(pause_seconds=50, on_expiry="resume")})
    assert log.partition.due_pauses(since + 49, policies) == []
    timers = log.partition.due_pauses(since + 51, policies)
    assert run.is_paused, "the clock decides nothing until its timer is in the log"
    assert len(log.fire(timers * 2)) == 2
    assert not run.is_paused and run.orders.halt is None and not log.partition.paused
